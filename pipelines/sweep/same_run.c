#include "pipelines/sweep/same_run.h"

#include "common/base/list.h"
#include "common/config/keys.h"

#include <fnmatch.h>

/* Keys that decide neither the weights nor the score, or name files whose content is compared. */
static const char free_keys[] =
    "run.dir,run.device,run.threads,run.loaders,run.launcher,run.max_restarts,run.backoff,"
    "run.*_timeout,run.derived,data.train,data.chat_template,model.init,train.teacher,"
    "train.recompute,train.shard_optimizer,checkpoint.every,checkpoint.keep,checkpoint.async,"
    "checkpoint.snapshot_*,checkpoint.max_shard_size,eval.prompt,eval.tokens,eval.answers,"
    "eval.temperature,eval.top_*,eval.train_batches,eval.choices,eval.device,eval.timeout,log.*,"
    "net.*";

static bool check_settings(const Checks *c, Error *error) {
    SCOPED(buffer_free) Buffer patterns = {0};
    list_from_commas(free_keys, &patterns);
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++) {
        /* What auto gave follows from the other keys, or from the machine. */
        bool is_free =
            config_is_derived(&c->earlier, key->name) && config_is_derived(&c->config, key->name);
        Path pattern;
        for (const char *rest = buffer_text(&patterns); !is_free && list_next(&rest, &pattern);)
            is_free = fnmatch(pattern.text, key->name, 0) == 0;
        if (!is_free && !key_check_same(key, &c->earlier, &c->config, error)) return false;
    }
    return true;
}

static bool check_validation_data(Checks *c, Error *error) {
    const char *stores = buffer_text(&c->plan.val);
    SCOPED(plan_free) Plan earlier = {0};
    DataMatch match = DATA_SAME;
    if (c->splits[VAL].raw) {
        /* Such stores are named by the hash of their text. */
        if (!plan_read(&earlier, c->config.run.dir, error)) return false;
        if (strcmp(buffer_text(&earlier.val), stores) != 0) match = DATA_DIFFERENT;
    } else if (*stores && digests_lists(c->last_digests, DATA_VAL) &&
               !digests_compare(c->digests, c->last_digests, DATA_VAL, stores, &match, error)) {
        return false;
    }
    return match != DATA_DIFFERENT || FAIL(error, BAD_INPUT, "%s is not what it was scored on",
                                           path_short(c->config.data.val));
}

bool check_run_matches(Checks *c, Error *error) {
    return check_settings(c, error) && check_validation_data(c, error);
}
