#include "common/base/environment.h"

#include "common/base/number.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *environment_first(const char *const *names) {
    for (const char *value; *names; names++)
        if ((value = getenv(*names)) && *value) return value;
    return NULL;
}

bool environment_is_true(const char *name) {
    const char *value = getenv(name);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

double environment_seconds(const char *name, double otherwise) {
    const char *text = getenv(name);
    double seconds;
    return text && text_to_real(text, &seconds) && seconds > 0 ? seconds : otherwise;
}
