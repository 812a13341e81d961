#include "common/data/readers/flores.h"

#include "common/base/list.h"
#include "common/base/number.h"
#include "common/base/text.h"
#include "common/data/readers/text_file.h"

#include <dirent.h>

bool lines_read(const char *path, Rows *lines, Error *error) {
    TextFile source;
    rows_clear(lines);
    bool ok = text_file_open_path(&source, path, error);
    for (Bytes line; ok && (ok = text_file_line(&source, &line, error)) && line.data;)
        rows_add(lines, text_trim(line));
    text_file_close(&source);
    return ok && rows_check(lines, error);
}

void lines_drop_blank(Rows *lines, size_t least) {
    while (rows_count(lines) > least && rows_at(lines, rows_count(lines) - 1).size == 0)
        lines->ends.size -= sizeof(size_t);
}

/* The split's own folder will do as well. */
static Path split_folder(const char *folder, const char *split) {
    Path inner = path_join(folder, split);
    return path_is_folder(inner.text) ? inner : path_format("%s", folder);
}

static Path file_of(const char *folder, const char *split, const char *language) {
    return path_format("%s/%s.%s", split_folder(folder, split).text, language, split);
}

bool flores_has(const char *folder, const char *split) {
    return path_exists(file_of(folder, split, FLORES_PIVOT).text);
}

bool flores_read(const char *folder, const char *split, const char *language, Rows *lines,
                 Error *error) {
    Path path = file_of(folder, split, language);
    if (!path_exists(path.text))
        return FAIL(error, BAD_INPUT, "FLORES has no language %s here: %s is missing", language,
                    path_short(path.text));
    if (!lines_read(path.text, lines, error)) return false;
    lines_drop_blank(lines, 0);
    return rows_count(lines) > 0 || FAIL(error, BAD_INPUT, "%s is empty", path_short(path.text));
}

static void list_folder(const char *folder, const char *split, Buffer *languages) {
    struct dirent **names;
    const Label suffix = label_format(".%s", split);
    const int count = scandir(split_folder(folder, split).text, &names, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char *name = names[i]->d_name;
        if (name[0] != '.' && path_ends_with(name, suffix.text)) {
            name[strlen(name) - strlen(suffix.text)] = '\0';
            if (strcmp(name, FLORES_PIVOT) != 0) list_append(languages, name);
        }
        free(names[i]);
    }
    if (count >= 0) free(names);
}

bool flores_languages(const char *folder, const char *split, const char *wanted, Buffer *languages,
                      Error *error) {
    if (strcasecmp(wanted, "all") == 0)
        list_folder(folder, split, languages);
    else
        for (Path name; list_next(&wanted, &name);)
            if (!list_has(buffer_text(languages), name.text)) list_append(languages, name.text);

    SCOPED(rows_free) Rows lines = {0};
    bool ok = flores_read(folder, split, FLORES_PIVOT, &lines, error);
    const size_t expected = rows_count(&lines);
    Path name;
    for (const char *rest = buffer_text(languages); ok && list_next(&rest, &name);) {
        ok = flores_read(folder, split, name.text, &lines, error);
        if (ok && rows_count(&lines) != expected)
            ok = FAIL(error, BAD_INPUT, "%s has %zu lines, and " FLORES_PIVOT " has %zu",
                      path_short(file_of(folder, split, name.text).text), rows_count(&lines),
                      expected);
    }
    return ok && (languages->size > 0 || FAIL(error, BAD_INPUT, "%s: there is no language to score",
                                              path_short(split_folder(folder, split).text)));
}

json_t *xsim_alterations_read(const char *path, const char *direction, Error *error) {
    if (strcasecmp(direction, "src_to_trg") != 0) {
        error_set(error, BAD_INPUT, "xSIM++ adds targets, so its direction must be src_to_trg");
        return NULL;
    }
    json_t *all = json_read_object(path, error);
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at)) {
        const json_t *entry = json_object_iter_value(at);
        if (*json_get_text(entry, "src") && *json_get_text(entry, "errtype")) continue;
        error_set(error, BAD_INPUT, "%s: '%.80s' needs a \"src\" and an \"errtype\"",
                  path_short(path), json_object_iter_key(at));
        json_decref(all);
        return NULL;
    }
    return all;
}
