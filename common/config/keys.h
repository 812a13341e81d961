/* The table of keys, and their values as text. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"

typedef enum {
    KEY_INTEGER,
    KEY_REAL,
    KEY_PAIR,
    KEY_SWITCH,
    KEY_CHOICE,
    KEY_TEXT,
    KEY_PATH,
    KEY_WORDS, /* lists, held as text with a line for each item */
    KEY_PATHS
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
    bool counts;       /* from 1 on, a real is a whole number */
    bool shared;       /* one number may stand for both of a pair */
    bool hub;          /* a path may be a hub id, or a way to make a tokenizer */
    const char *rival; /* a key that says the same in another way */
    /* A choice's values, between spaces; or one to accept besides numbers or paths. */
    const char *words;
    Label (*choices)(void); /* in place of `words`, where the values are the rows of a table */
} Key;

extern const Key config_keys[];
extern const size_t config_key_count;

/* NULL with an error that suggests the nearest name. */
const Key *key_find(const char *name, Error *error);

/* From a scalar. NULL is YAML's null, and means the default. */
bool key_set(const Key *key, Config *config, const char *value, Error *error);

/* From a sequence, with a line for each item. */
bool key_set_list(const Key *key, Config *config, const char *items, Error *error);

bool key_copy(const Key *key, const Config *from, Config *to, Error *error);

/* Fails, giving both values, unless they are equal. */
bool key_check_same(const Key *key, const Config *there, const Config *here, Error *error);

/* Says what a sequence for this key should have been. Returns false. */
bool key_refuse_list(const Key *key, Error *error);

/* As YAML. */
void key_write_value(const Key *key, const Config *config, Buffer *out);

/* Its line of a pipeline file, after that of its section unless the `previous` key shares it. */
void config_write_key(const Key *key, const char *previous, const Config *config, Buffer *out);

/* What it accepts, in words. */
void key_write_range(const Key *key, Buffer *out);

static inline bool key_holds_list(const Key *key) {
    return key->type == KEY_WORDS || key->type == KEY_PATHS;
}

static inline bool key_holds_text(const Key *key) {
    return key->type == KEY_CHOICE || key->type == KEY_TEXT || key->type == KEY_PATH ||
           key_holds_list(key);
}
