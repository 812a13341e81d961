/* The settings that only some objectives take. */
#pragma once

#include "common/config/keys.h"

/* The names of the objectives that take a key, for messages; empty where the run's does. */
Label objectives_instead(const Config *config, const Key *key);
