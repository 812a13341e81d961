#include "logger/wandb/user_settings.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "logger/encode.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_FILE = 1 << 20 };

/* A file as Python's configparser reads it. Only [default] counts, over [DEFAULT]. */
typedef struct {
    json_t *own, *inherited;
    json_t *section; /* NULL within any other */
    bool in_section;
    Buffer name, value; /* of the latest setting, which a line that is indented further continues */
    size_t indent;
} Parser;

/* A percent sign is written twice. Alone it would refer to another setting, or be an error. */
static bool add_to_value(Parser *p, Bytes text) {
    if (!p->section) return true;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '%' && (++i == text.size || text.data[i] != '%')) return false;
        buffer_append(&p->value, text.data + i, 1);
    }
    const Bytes value = text_trim(buffer_bytes(&p->value));
    return value.size == 0 ||
           json_object_set_new(p->section, buffer_text(&p->name), json_valid_text(value)) == 0;
}

static bool parse_section(Parser *p, Bytes line) {
    const char *end = memrchr(line.data, ']', line.size);
    if (!end) return false;
    const Bytes name = {line.data + 1, (size_t)(end - line.data) - 1};
    p->section = bytes_equal(name, "default")   ? p->own
                 : bytes_equal(name, "DEFAULT") ? p->inherited
                                                : NULL;
    p->in_section = true;
    return true;
}

static bool parse_setting(Parser *p, Bytes line) {
    size_t at = 0;
    while (at < line.size && line.data[at] != '=' && line.data[at] != ':') at++;
    if (!p->in_section || at == 0 || at == line.size) return false;
    const Bytes name = text_trim((Bytes){line.data, at});
    for (size_t i = 0; i < name.size; i++)
        buffer_append(&p->name, &(char){(char)tolower((unsigned char)name.data[i])}, 1);
    return add_to_value(p, text_trim(bytes_after(line, at + 1)));
}

static bool parse_line(Parser *p, Bytes raw) {
    const Bytes line = text_trim(raw);
    if (line.size == 0 || *line.data == '#' || *line.data == ';') return true;
    const size_t indent = (size_t)(line.data - raw.data);
    if (p->name.size > 0 && indent > p->indent) {
        buffer_append(&p->value, "\n", 1);
        return add_to_value(p, line);
    }
    p->indent = indent;
    buffer_clear(&p->name);
    buffer_clear(&p->value);
    return *line.data == '[' ? parse_section(p, line) : parse_setting(p, line);
}

static bool parse(Bytes text, const char *path, json_t *settings, Error *error) {
    Parser p = {.own = json_object(), .inherited = json_object()};
    bool ok = true;
    int number = 0;
    for (Bytes line; ok && text_next_line(&text, &line); number++) ok = parse_line(&p, line);
    if (!ok)
        error_set(error, BAD_INPUT,
                  "%s, line %d: expected 'name = value' below [default], with any %% written twice",
                  path_short(path), number);
    else if (p.name.failed || p.value.failed || json_object_update(settings, p.inherited) != 0 ||
             json_object_update(settings, p.own) != 0)
        ok = FAIL_MEMORY(error);
    json_decref(p.own);
    json_decref(p.inherited);
    buffer_free(&p.name);
    buffer_free(&p.value);
    return ok;
}

static bool read_folder(Path folder, json_t *settings, Error *error) {
    const Path path = path_join(folder.text, "settings");
    struct stat status;
    if (stat(path.text, &status) != 0 && (errno == ENOENT || errno == ENOTDIR)) return true;
    SCOPED(mapping_close) Mapping file = {0};
    return mapping_open_within(&file, path.text, LARGEST_FILE, error) &&
           parse(text_skip_bom(file.bytes), path.text, settings, error);
}

static Path user_folder(void) {
    const char *given = ENVIRONMENT("WANDB_CONFIG_DIR"), *home = ENVIRONMENT("HOME");
    if (given) return path_absolute(given);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return path_format("%s/.config/wandb", home ? home : user ? user->pw_dir : "");
}

static Path workspace_folder(const char *root) {
    const Path folder = path_absolute(root), hidden = path_join(folder.text, ".wandb");
    return path_exists(hidden.text) ? hidden : path_join(folder.text, "wandb");
}

/* The official client starts a run with the settings of the working directory, but its commands
 * write those of $WANDB_DIR. So both count. */
json_t *preferences_read(Error *error) {
    const char *root = ENVIRONMENT("WANDB_DIR");
    json_t *settings = json_object();
    if ((settings || FAIL_MEMORY(error)) && read_folder(user_folder(), settings, error) &&
        read_folder(workspace_folder("."), settings, error) &&
        (!root || read_folder(workspace_folder(root), settings, error)))
        return settings;
    json_decref(settings);
    return NULL;
}

const char *preference(const json_t *files, const char *variable, const char *setting) {
    const char *given = ENVIRONMENT(variable);
    return given ? given : json_string_value(json_object_get(files, setting));
}
