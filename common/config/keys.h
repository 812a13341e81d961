/* The table of keys, and their values as text. */
#pragma once

#include "common/config/config.h"

typedef enum {
    KEY_INTEGER,
    KEY_REAL,
    KEY_PAIR,
    KEY_SWITCH,
    KEY_CHOICE,
    KEY_TEXT,
    KEY_PATH
} KeyType;

/* What a resume makes of a changed value. */
typedef enum { CHANGE_FREE, CHANGE_WARNS, CHANGE_REFUSED } KeyChange;

typedef struct {
    const char *name;
    size_t offset;
    KeyType type;
    KeyChange change;
    const char *initial, *help;
    double min, max;
    bool below_max;
    const char
        *words; /* a choice's values, between spaces; or one to accept besides numbers or paths */
} Key;

extern const Key config_keys[];
extern const size_t config_key_count;

/* NULL with an error that suggests the nearest name. */
const Key *key_find(const char *name, Error *error);

/* From one scalar, or two for a pair. NULL is YAML's null, and means the default. */
bool key_set(const Key *key, Config *config, const char *first, const char *second, Error *error);

/* As YAML. */
void key_write_value(const Key *key, const Config *config, Buffer *out);

/* What it accepts, in words. */
void key_write_range(const Key *key, Buffer *out);

static inline bool key_holds_text(const Key *key) {
    return key->type == KEY_CHOICE || key->type == KEY_TEXT || key->type == KEY_PATH;
}
