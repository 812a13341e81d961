/* Decides how a file is read, from the options, its name and its start. */
#pragma once

#include "common/data/readers/text_file.h"

typedef enum { CONTENT_TEXT, CONTENT_JSON, CONTENT_TABLE, CONTENT_ALIGNED } Content;

/* Once the file is begun. It is never CONTENT_ALIGNED, which takes two files. */
Content content_of(const TextFile *source);
