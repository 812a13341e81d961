/* BERT (Devlin et al., 2019), RoBERTa (Liu et al., 2019) and XLM-RoBERTa (Conneau et al., 2020):
 * bidirectional post-norm blocks over token, position and type embeddings. They differ only in
 * where positions start. */
#pragma once

#include "common/models/architecture.h"

extern const Architecture bert_architecture, roberta_architecture, xlm_roberta_architecture;
extern const BlockNames bert_block_names;
