#include "pipelines/plan/checks.h"

void checks_say_notes(Checks *c) {
    for (char *rest = c->notes.data, *line; (line = strsep(&rest, "\n")) && *line;) say("%s", line);
}

void checks_free(Checks *c) {
    for (int i = 0; i < SPLITS; i++) {
        raw_sources_close(&c->splits[i].parts);
        raw_close(&c->splits[i].source);
        buffer_free(&c->splits[i].names);
        data_summary_free(&c->splits[i].summary);
    }
    plan_free(&c->plan);
    digests_close(c->digests);
    digests_close(c->last_digests);
    digests_close(c->trained_digests);
    tokenizer_destroy(c->own_tokenizer);
    model_files_close(&c->base);
    model_files_close(&c->teacher);
    config_free(&c->earlier);
    config_free(&c->config);
    buffer_free(&c->notes);
}
