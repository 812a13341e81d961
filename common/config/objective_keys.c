#include "common/config/objective_keys.h"

#include "common/base/list.h"
#include "common/objectives/objective.h"

Label objectives_instead(const Config *config, const Key *key) {
    Label names = {0};
    if (list_has(config_objective(config)->keys, key->name)) return names;
    for (const Objective *const *row = objectives; *row; row++)
        if (list_has((*row)->keys, key->name))
            names = label_format("%s%s%s", names.text, *names.text ? " or " : "", (*row)->name);
    return names;
}
