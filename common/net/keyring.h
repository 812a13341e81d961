/* The keys of CURVE, ZeroMQ's encryption: their files, and which of them a listener admits. A
 * loaded keyring is only read, so any thread may use it. A bad key file is BAD_INPUT. */
#pragma once

#include "common/base/buffer.h"

/* In Z85, with a NUL. */
enum { KEY_TEXT_SIZE = 41 };

typedef struct {
    char name[64]; /* its file's, without .pub */
    char text[KEY_TEXT_SIZE];
} PublicKey;

/* Starts as {0}, which is no keys. */
typedef struct {
    char secret[KEY_TEXT_SIZE];
    Buffer known; /* of PublicKey; the first is the secret's own */
} Keyring;

/* Writes STEM.key, which only the user can read, and STEM.pub. It replaces neither. */
bool keys_generate(const char *stem, Error *error);

/* From a secret key's file and a list of public keys' files or patterns. Free it either way. */
bool keyring_load(Keyring *keyring, const char *secret, const char *known, Error *error);
/* For keys that are never stored. The first makes a new pair, or leaves the keyring empty where
 * ZeroMQ has no CURVE. The others fail on text that is no key. */
bool keyring_generate(Keyring *keyring, Error *error);
bool keyring_from_secret(Keyring *keyring, Bytes secret, Error *error);
bool keyring_add(Keyring *keyring, const char *name, Bytes key, Error *error);

void keyring_free(Keyring *keyring);

static inline bool keyring_is_empty(const Keyring *keyring) {
    return !*keyring->secret;
}

/* The public key of that name, or for "" its own. NULL if there is none. */
const char *keyring_find(const Keyring *keyring, const char *name);
bool keyring_admits(const Keyring *keyring, const char *key);
