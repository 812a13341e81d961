/* Reads the modules that a sentence-transformers folder applies to the pooled vector. */
#pragma once

#include "common/checkpoint/pooling.h"

/* Adds an item of modules.json to the pooling, whose `width` is that of the vector so far. */
bool vector_module_read(Pooling *pooling, const ModelFiles *model, const json_t *item,
                        Error *error);

/* One of the model's JSON files, which modules.json needs. */
json_t *module_file_parse(const ModelFiles *model, int file, Error *error);

bool module_is(const json_t *item, const char *type);
