/* GPT-2 (Radford et al., 2019): causal pre-norm blocks, learned positions and a tied head. */
#pragma once

#include "common/models/architecture.h"

extern const Architecture gpt2_architecture;
