/* The settings that only some objectives take. */
#pragma once

#include "common/config/keys.h"

/* Fails with BAD_INPUT, and says what would take the key, if the run has no use for it. */
bool key_check_applies(const Key *key, const Config *config, Error *error);
