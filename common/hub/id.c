#include "common/hub/id.h"

#include "common/base/path.h"

#include <ctype.h>
#include <string.h>

/* Returns what follows, or NULL. */
static const char *skip_name(const char *text) {
    if (!isalnum((unsigned char)*text)) return NULL;
    while (isalnum((unsigned char)*text) || (*text && strchr("-_.", *text))) text++;
    return text;
}

bool names_hub_model(const char *text) {
    const char *first_end = skip_name(text), *end = first_end;
    if (end && *end == '/') end = skip_name(end + 1);
    for (char mark = '@'; end && *end == mark; mark = '/') end = skip_name(end + 1);
    return end && !*end && !path_is_too_long(text) && !strstr(text, "--") && !strstr(text, "..") &&
           !path_exists(text) &&
           !path_exists(path_format("%.*s", (int)(first_end - text), text).text);
}
