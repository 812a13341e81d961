/* The pipeline files that come with Millrace, which lie in share/millrace beside its programs. */
#pragma once

#include "common/base/path.h"

/* The file that a command's FILE stands for. A bare word that is no file names a recipe. */
bool recipe_resolve(const char *given, Path *file, Error *error);

/* Prints each one's name, and the first sentence of its comment. */
bool recipes_print(Error *error);
