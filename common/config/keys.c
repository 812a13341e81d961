#include "common/config/keys.h"

#define KEY(member, type, change) #member, offsetof(Config, member), KEY_##type, CHANGE_##change
#define FRACTION 0, 1, .below_max = true

// clang-format off
const Key config_keys[] = {
    {KEY(run.dir, PATH, FREE), "", "The run folder; by default runs/ and the pipeline file's name"},
    {KEY(run.seed, INTEGER, REFUSED), "1337", "Decides the initial weights, the data order and dropout", 0, 1e15},
    {KEY(run.device, TEXT, FREE), "auto", "Where the trainer computes: cpu, cuda or cuda:N; auto takes a GPU where there is one", .words = "auto"},
    {KEY(run.precision, CHOICE, FREE), "auto", "The type of activations and matrix products. A CPU has fp32; on a GPU auto is bf16, or fp16 on sm_75", .words = "auto fp32 tf32 bf16 fp16"},
    {KEY(run.threads, INTEGER, FREE), "auto", "CPU threads; auto is one per physical core", 1, 1024, .words = "auto"},
    {KEY(run.loaders, INTEGER, FREE), "1", "Loader processes", 1, 256},
    {KEY(run.evaluators, INTEGER, FREE), "1", "Evaluator processes; with 0 nothing is scored", 0, 1},
    {KEY(run.ranks, INTEGER, WARNS), "1", "Trainer processes", 1, 1},
    {KEY(run.max_restarts, INTEGER, FREE), "3", "Restarts of a crashed process in a row, without progress", 0, 1e6},

    {KEY(data.train, PATH, FREE), "", "Training data: a .bin token file, or UTF-8 text. It may move, but not change"},
    {KEY(data.val, PATH, FREE), "", "Validation data, likewise; optional"},
    {KEY(data.tokenizer, PATH, FREE), "", "A tokenizer file or folder; by default that of model.init, or the one beside the .bin, or char, which is built from the text", .words = "char"},
    {KEY(data.seq_len, INTEGER, REFUSED), "64", "Targets per sample", 1, 1 << 20},
    {KEY(data.order, CHOICE, REFUSED), "random", "Windows at any offset, or epochs over whole windows", .words = "random shuffle sequential"},

    {KEY(model.kind, CHOICE, REFUSED), "gpt", "The model family", .words = "gpt"},
    {KEY(model.init, PATH, FREE), "", "A Hugging Face GPT-2 folder to start from. It decides every model key left at auto. It may move, but not change"},
    {KEY(model.layers, INTEGER, REFUSED), "auto", "Transformer blocks; auto is 4", 1, 4096, .words = "auto"},
    {KEY(model.heads, INTEGER, REFUSED), "auto", "Attention heads, which must divide the width; auto is 4", 1, 65536, .words = "auto"},
    {KEY(model.width, INTEGER, REFUSED), "auto", "Embedding width; auto is 128", 1, 65536, .words = "auto"},
    {KEY(model.ffn, INTEGER, REFUSED), "auto", "Feed-forward width; auto is 4 x width", 1, 1 << 20, .words = "auto"},
    {KEY(model.vocab, INTEGER, REFUSED), "auto", "Vocabulary size; auto is the tokenizer's", 1, 1 << 24, .words = "auto"},
    {KEY(model.context, INTEGER, REFUSED), "auto", "Position embeddings; auto is data.seq_len", 1, 1 << 20, .words = "auto"},
    {KEY(model.gelu, CHOICE, REFUSED), "auto", "The GELU variant; auto is tanh, as in GPT-2", .words = "auto tanh exact"},
    {KEY(model.dropout, REAL, WARNS), "auto", "On embeddings and residual branches; auto is 0", FRACTION, .words = "auto"},
    {KEY(model.attention_dropout, REAL, WARNS), "auto", "On attention weights; auto follows model.dropout", FRACTION, .words = "auto"},

    {KEY(train.steps, INTEGER, FREE), "2000", "Optimizer updates in the whole run", 1, 1e10},
    {KEY(train.batch, INTEGER, WARNS), "12", "Samples per micro-batch", 1, 1 << 20},
    {KEY(train.accumulate, INTEGER, WARNS), "1", "Micro-batches per step", 1, 65536},
    {KEY(train.recompute, SWITCH, FREE), "false", "Keep only each block's input, and run it again in the backward pass: the same weights, in less memory"},
    {KEY(train.optimizer, CHOICE, REFUSED), "adamw", "The update rule", .words = "adamw"},
    {KEY(train.lr, REAL, WARNS), "1e-3", "The peak learning rate", 0, 1e38},
    {KEY(train.betas, PAIR, WARNS), "0.9, 0.99", "Adam's decay rates", FRACTION},
    {KEY(train.eps, REAL, WARNS), "1e-8", "Adam's epsilon", 1e-30, 1},
    {KEY(train.weight_decay, REAL, WARNS), "0.1", "On tensors of two or more dimensions", 0, 1000},
    {KEY(train.clip, REAL, WARNS), "1", "The largest global gradient norm; 0 is no clipping", 0, 1e38},
    {KEY(train.schedule, CHOICE, WARNS), "cosine", "The learning rate after warm-up", .words = "cosine constant"},
    {KEY(train.warmup, INTEGER, WARNS), "100", "Steps of linear warm-up", 0, 1e10},
    {KEY(train.min_lr, REAL, WARNS), "auto", "Where the schedule ends; auto is a tenth of train.lr", 0, 1e38, .words = "auto"},
    {KEY(train.decay_steps, INTEGER, WARNS), "auto", "The schedule's span; auto is train.steps as it was when the run began", 1, 1e10, .words = "auto"},

    {KEY(checkpoint.every, INTEGER, FREE), "500", "Steps between checkpoints; 0 is only at the end or a stop", 0, 1e10},
    {KEY(checkpoint.keep, INTEGER, FREE), "2", "The newest checkpoints to keep, besides the best", 1, 1e9},
    {KEY(checkpoint.async, SWITCH, FREE), "auto", "Write from a copy, in the background; auto does where memory allows", .words = "auto"},

    {KEY(eval.every, INTEGER, FREE), "250", "Steps between evaluations; 0 is only the first and last weights", 0, 1e10},
    {KEY(eval.batches, INTEGER, FREE), "100", "Fixed batches of data.val to score; all is every whole window", 1, 1e9, .words = "all"},
    {KEY(eval.prompt, TEXT, FREE), "", "What samples continue; by default a new line"},
    {KEY(eval.tokens, INTEGER, FREE), "100", "Tokens per sample; 0 is no samples", 0, 100000},
    {KEY(eval.device, TEXT, FREE), "auto", "Where the evaluator computes, likewise", .words = "auto"},
    {KEY(eval.timeout, REAL, FREE), "3600", "Seconds to wait for the last score", 0, 1e9},

    {KEY(log.every, INTEGER, FREE), "10", "Steps between training records", 1, 1e10},
    {KEY(log.name, TEXT, FREE), "", "The run's name on screen; by default its folder's"},
    {KEY(log.tensorboard, SWITCH, FREE), "false", "Write TensorBoard event files"},
    {KEY(log.wandb, CHOICE, FREE), "false", "Send the run to Weights & Biases: true is online unless WANDB_MODE says otherwise, and offline writes a file for wandb sync", .words = "false true online offline"},
    {KEY(log.wandb_project, TEXT, FREE), "", "By default WANDB_PROJECT, or else millrace"},
    {KEY(log.wandb_entity, TEXT, FREE), "", "By default WANDB_ENTITY, or else the key's own"},
    {KEY(log.wandb_group, TEXT, FREE), "", "By default WANDB_RUN_GROUP"},
    {KEY(log.wandb_tags, WORDS, FREE), "", "By default WANDB_TAGS"},
};
// clang-format on

const size_t config_key_count = LENGTH(config_keys);
