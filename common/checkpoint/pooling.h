/* How a sentence's embedding comes from an encoder, as sentence-transformers' files declare it.
 * Without those files it is the architecture's own pooling, over the model's whole context. */
#pragma once

#include "common/checkpoint/model_files.h"

/* Sets the `pooling` of the model's configuration, with its `pooling_name` if that is given. */
bool pooling_read(ModelFiles *model, Error *error);

/* As model.pooling spells it. */
const char *pooling_mode_name(PoolingMode mode);

/* Appends the text of the model's prompt of that name. "auto" is that of its `prompt_name`, or else
 * its default, and "none" is none. */
bool pooling_prompt(const ModelFiles *model, const char *name, Buffer *text, Error *error);

/* The tokens at the start of a sentence with that prompt that are not pooled. */
bool pooling_skipped_tokens(const ModelFiles *model, const char *name, int64_t *count,
                            Error *error);

/* Sets the configuration's `prompt_tokens` for a run. The tokenizer is needed only if the pooling
 * skips a prompt. */
bool pooling_count_prompts(ModelFiles *model, const Config *config, Error *error);

/* Tells the user which pooling is taken, where the model declares none. */
void pooling_print_note(const ModelFiles *model);

/* Writes the files that declare a model's pooling. Those that `base` has are kept, as far as they
 * agree with it. The tokenizer may be NULL. */
bool pooling_write(const ModelFiles *base, const ModelConfig *config, const Tokenizer *tokenizer,
                   const char *folder, Error *error);

/* Whether a sentence_bert_config.json has text put in lower case. It may be absent. */
bool declares_lower_case(Bytes sentence_config, const char *name, bool *lower, Error *error);
