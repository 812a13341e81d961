/* Reads the modules that a sentence-transformers folder applies to the pooled vector. */
#pragma once

#include "common/checkpoint/pooling.h"

/* Adds an item of modules.json to the pooling, which is the model's own. */
bool vector_module_read(PoolingConfig *pooling, const ModelFiles *model, const json_t *item,
                        Error *error);

/* One of the model's JSON files, which modules.json needs. */
json_t *module_file_parse(const ModelFiles *model, int file, Error *error);

bool module_is(const json_t *item, const char *type);
