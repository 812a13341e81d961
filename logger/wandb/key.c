#include "logger/wandb/key.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "logger/wandb/user_settings.h"

#include <ctype.h>

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.+/="
enum { SHORTEST_KEY = 40 };

static void skip(Bytes *text, size_t size) {
    *text = bytes_after(*text, size);
}

static void skip_through(Bytes *text, const char *end) {
    const char *found = memmem(text->data, text->size, end, strlen(end));
    skip(text, found ? (size_t)(found - text->data) + strlen(end) : text->size);
}

/* Without its quotes, if it has any. Empty at the end. */
static Bytes next_word(Bytes *text) {
    while (text->size > 0 && isspace((unsigned char)*text->data)) skip(text, 1);
    bool quoted = text->size > 0 && *text->data == '"';
    skip(text, quoted);
    Bytes word = {text->data, 0};
    while (word.size < text->size &&
           (quoted ? word.data[word.size] != '"' : !isspace((unsigned char)word.data[word.size])))
        word.size++;
    skip(text, word.size + (quoted && word.size < text->size));
    return word;
}

/* libcurl reads this format too, but ignores the port, which `wandb login` writes. A default entry
 * is passed over: its password was not meant for W&B. */
static Bytes netrc_password(Bytes text, const char *host) {
    bool ours = false;
    while (text.size > 0) {
        Bytes word = next_word(&text);
        if (word.size > 0 && *word.data == '#') {
            skip_through(&text, "\n");
        } else if (bytes_equal(word, "macdef")) {
            skip_through(&text, "\n\n");
        } else if (bytes_equal(word, "default")) {
            ours = false;
        } else {
            Bytes value = next_word(&text);
            if (bytes_equal(word, "machine")) ours = bytes_equal(value, host);
            if (ours && bytes_equal(word, "password")) return value;
        }
    }
    return (Bytes){"", 0};
}

static bool take_key(const char *given, const char *host, Buffer *key, Error *error) {
    const char *netrc = ENVIRONMENT("NETRC");
    Path path = path_absolute(netrc ? netrc : "~/.netrc");
    SCOPED(mapping_close) Mapping file = {.bytes = {"", 0}};
    if (!given && path_exists(path.text) && !mapping_open(&file, path.text, error)) return false;
    const Bytes found =
        text_trim(given ? bytes_of(given) : netrc_password(text_skip_bom(file.bytes), host));
    buffer_append(key, found.data, found.size);

    if (key->failed) return FAIL_MEMORY(error);
    if (key->size == 0)
        return FAIL(error, BAD_INPUT, "there is no key for %s; set WANDB_API_KEY, or add it to %s",
                    host, path.text);
    return (key->size >= SHORTEST_KEY && strspn(key->data, KEY_CHARACTERS) == key->size) ||
           FAIL(error, BAD_INPUT,
                "the key in %s is not one of W&B's, which have %d or more letters and digits",
                !given                         ? path.text
                : ENVIRONMENT("WANDB_API_KEY") ? "WANDB_API_KEY"
                                               : "the settings file",
                SHORTEST_KEY);
}

bool api_key_find(const char *host, Buffer *key, Error *error) {
    json_auto_t *files = preferences_read(error);
    return files && take_key(preference(files, "WANDB_API_KEY", "api_key"), host, key, error);
}

void api_key_hide(const char *key, char *text) {
    for (char *found = text; *key && (found = strstr(found, key));) memset(found, '*', strlen(key));
    for (size_t size; *text; text += size ? size : 1) {
        size = strspn(text, KEY_CHARACTERS);
        if (size >= SHORTEST_KEY) memset(text, '*', size);
    }
}
