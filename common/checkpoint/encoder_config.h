/* The config.json of XLM-R and BERT, with a member of our own for MEXMA's head. */
#pragma once

#include "common/checkpoint/safetensors.h"
#include "common/models/mexma.h"

bool is_encoder_type(const char *model_type);

/* With no head described, that of `shape` has no layers. */
bool encoder_config_read(const json_t *config, MexmaShape *shape, Error *error);

/* Keeps whatever else `base` says; with NULL, the model is an XLM-R. */
json_t *encoder_config_create(const MexmaShape *shape, const json_t *base);

/* XLM-R's own choices, for an encoder whose sizes are yet to be set. */
EncoderShape usual_encoder(void);

/* The original's head for this encoder. */
HeadShape usual_head(const EncoderShape *encoder);

/* Fills in the head from its file, which says all but the number of attention heads. */
bool head_from_tensors(const TensorSet *set, MexmaShape *shape, Error *error);
