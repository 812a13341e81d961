/* Telling a Hugging Face hub id from a path. */
#pragma once

#include <stdbool.h>

/* NAME or OWNER/NAME, perhaps with @REVISION, which may have slashes; unless that or its first
 * part is a file here. */
bool names_hub_model(const char *text);
