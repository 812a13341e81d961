#include "common/config/objective_keys.h"

#include "common/base/list.h"
#include "common/objectives/objective.h"

static Label objectives_taking(const Key *key) {
    Label names = {0};
    for (const Objective *const *row = objectives; *row; row++)
        if (list_has((*row)->keys, key->name))
            names = label_format("%s%s%s", names.text, *names.text ? " or " : "", (*row)->name);
    return names;
}

bool key_check_applies(const Key *key, const Config *config, Error *error) {
    const Objective *objective = config_objective(config);
    const Label takers = objectives_taking(key);
    if (*takers.text && !list_has(objective->keys, key->name))
        return FAIL(error, BAD_INPUT,
                    "%s is for train.objective=%s, and this run's is %s; remove it, or change that",
                    key->name, takers.text, objective->name);
    return !objective->optional.keys || !list_has(objective->optional.keys, key->name) ||
           objective_term_name(objective, config, objective->optional.term) ||
           FAIL(error, BAD_INPUT, "%s needs a %s above 0; set that, or remove it", key->name,
                objective->optional.weight_key);
}
