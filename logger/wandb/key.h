/* The API key, which must reach nothing but the Authorization header. */
#pragma once

#include "common/base/buffer.h"

/* From WANDB_API_KEY, or else W&B's settings files, or else the entry for `host` (with its port, if
 * the address has one) in $NETRC or ~/.netrc. No error quotes it. */
bool api_key_find(const char *host, Buffer *key, Error *error);

/* Masks the key, and any word long enough to be it in another encoding, in a server's text. */
void api_key_hide(const char *key, char *text);
