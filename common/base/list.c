#include "common/base/list.h"

bool list_next(const char **list, Path *item) {
    if (!**list) return false;
    size_t size = strcspn(*list, "\n");
    *item = path_format("%.*s", (int)(size < sizeof item->text ? size : sizeof item->text), *list);
    *list += size + ((*list)[size] == '\n');
    return true;
}

bool list_check(const char *list, const char *name, Error *error) {
    for (Path item; list_next(&list, &item);)
        if (path_is_too_long(item.text))
            return FAIL(error, BAD_INPUT, "%s '%.40s...' is too long; the limit is %d bytes", name,
                        item.text, PATH_MAX - 1);
    return true;
}

size_t list_count(const char *list) {
    size_t count = 0;
    for (Path item; list_next(&list, &item);) count++;
    return count;
}

bool list_has(const char *list, const char *item) {
    for (Path each; list_next(&list, &each);)
        if (strcmp(each.text, item) == 0) return true;
    return false;
}

void list_append(Buffer *list, const char *item) {
    buffer_printf(list, "%s%s", list->size > 0 ? "\n" : "", item);
}

void list_begin_group(Buffer *list) {
    list_append(list, "");
}

bool list_next_group(const char **list, Buffer *group) {
    if (!**list) return false;
    const char *end = strstr(*list, "\n\n");
    const size_t size = end ? (size_t)(end - *list) : strlen(*list);
    buffer_clear(group);
    buffer_append(group, *list, size);
    *list += size + (end ? 2 : 0);
    return !group->failed;
}

size_t list_group_count(const char *list) {
    size_t count = *list != '\0';
    for (; (list = strstr(list, "\n\n")); list += 2) count++;
    return count;
}

void list_from_commas(const char *text, Buffer *list) {
    while (*(text += strspn(text, ", \t\n"))) {
        size_t end = strcspn(text, ",\n"), size = end;
        while (text[size - 1] == ' ' || text[size - 1] == '\t') size--;
        if (list->size > 0) buffer_append(list, "\n", 1);
        buffer_append(list, text, size);
        text += end;
    }
}
