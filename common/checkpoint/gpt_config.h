/* GPT-2's config.json, as transformers reads and writes it. */
#pragma once

#include "common/base/json.h"
#include "common/models/gpt.h"

/* Refuses options under which transformers would compute something else than we do. */
bool gpt_config_read(const json_t *config, GptShape *shape, Error *error);

/* The length that a model was last trained at, or else its whole context. */
int64_t gpt_config_seq_len(const json_t *config, const GptShape *shape);

/* Appends the ids of a configuration's eos_token_id, as int32: none, one, or a list. */
bool gpt_config_end_tokens(const json_t *config, Buffer *ids, Error *error);

/* Keeps whatever else `base` says, such as special token ids; it may be NULL. `end_of_text`
 * may be -1. */
json_t *gpt_config_create(const GptShape *shape, int64_t seq_len, int32_t end_of_text,
                          const json_t *base);
