#include "evaluator/results.h"

#include "common/base/options.h"

#include <math.h>
#include <stdarg.h>

void result_put(json_t *results, double value, const char *name, ...) {
    char key[256];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(key, sizeof key, name, arguments);
    va_end(arguments);
    json_object_set_new(results, key, isfinite(value) ? json_real(value) : json_null());
}

bool results_print(const json_t *results, Error *error) {
    Buffer line = {0};
    json_append(&line, results, 0);
    fputs(buffer_text(&line), stdout);
    const bool ok = line.failed ? FAIL_MEMORY(error) : output_finish(error);
    buffer_free(&line);
    return ok;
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
