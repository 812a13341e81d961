/* A tokenizer's post-processor, which puts special tokens around a text. */
#pragma once

#include "common/tokenizer/steps/step.h"
#include "common/tokenizer/tokenizer.h"

/* Sets the tokenizer's prefix and suffix. Its size must be known. */
bool post_processor_read(Tokenizer *tokenizer, const json_t *root, Error *error);

/* One that puts these around a text. Either may be NULL. */
json_t *post_processor_json(const char *start, int64_t start_id, const char *end, int64_t end_id);
