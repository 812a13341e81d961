/* Llama (Touvron et al., 2023) and its relatives: causal pre-norm blocks with RMSNorm, RoPE,
 * grouped-query attention and SwiGLU. Qwen2 adds biases to q, k and v, Qwen3 adds QK-norm, SmolLM3
 * leaves RoPE out of some layers, and Mistral may have a sliding window. */
#pragma once

#include "common/models/architecture.h"

extern const Architecture llama_architecture, qwen2_architecture, qwen3_architecture,
    smollm3_architecture, mistral_architecture;
