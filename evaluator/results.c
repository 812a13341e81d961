#include "evaluator/results.h"

#include "common/base/options.h"

#include <stdarg.h>

void results_put(json_t *results, json_t *value, const char *name, ...) {
    va_list arguments;
    va_start(arguments, name);
    json_auto_t *key = json_vsprintf(name, arguments);
    va_end(arguments);
    json_object_set_new(results, json_string_value(key), value);
}

void results_put_losses(json_t *results, const Objective *objective, const Config *config,
                        const LossTotals *totals) {
    const double loss = weighted_loss(objective, config, totals);
    results_put(results, json_finite(loss), "val/loss");
    if (objective->perplexity) results_put(results, json_finite(exp(loss)), "val/perplexity");
    for (int t = 0; t < LOSS_TERMS; t++) {
        const char *name = objective_term_name(objective, config, t);
        if (name) results_put(results, json_finite(loss_term(totals, t)), "val/%s", name);
    }
}

bool results_print(const json_t *results, Error *error) {
    SCOPED(buffer_free) Buffer line = {0};
    json_append(&line, results, 0);
    fputs(buffer_text(&line), stdout);
    return buffer_check(&line, error) && output_finish(error);
}

void results_to_record(json_t *results, Message *record) {
    for (void *at = json_object_iter(results); at; at = json_object_iter_next(results, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (json_is_integer(value))
            message_put_integer(record, key, json_integer_value(value));
        else if (json_is_string(value))
            message_put_text(record, key, bytes_of(json_string_value(value)));
        else
            message_put_real(record, key, json_get_real(results, key));
    }
}
