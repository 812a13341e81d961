"""The PyTorch side of the benchmark: a pipeline file's recipe as a plain eager training loop.

Prints the seconds spent training and evaluating, which leave out start-up and imports.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.qkv(self.norm_1(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        # The exact GELU, which nanoGPT uses and PyTorch computes faster than the tanh one.
        return x + self.down(functional.gelu(self.up(self.norm_2(x))))


class Gpt(nn.Module):
    def __init__(self, layers, heads, width, vocab, context, **_):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        for name, parameter in self.named_parameters():
            if parameter.dim() == 2:
                residual = name.endswith(("out.weight", "down.weight"))
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * layers if residual else 1))
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, windows):
        x = self.tokens(windows[:, :-1]) + self.positions.weight
        logits = functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def windows_at(tokens, offsets, seq_len, device):
    windows = torch.from_numpy(tokens[offsets[:, None] + np.arange(seq_len + 1)].astype(np.int64))
    return windows if device == "cpu" else windows.pin_memory().to(device, non_blocking=True)


@torch.no_grad()
def validate(loss_at, tokens, seq_len, batch):
    starts = np.arange((len(tokens) - 1) // seq_len) * seq_len
    parts = np.array_split(starts, math.ceil(len(starts) / batch))
    return sum(loss_at(tokens, part) * len(part) for part in parts).item() / len(starts)


def learning_rate(train, step):
    if step <= train["warmup"]:
        return train["lr"] * step / train["warmup"]
    progress = (step - 1 - train["warmup"]) / (train["steps"] - train["warmup"])
    return (
        train["min_lr"] + (train["lr"] - train["min_lr"]) * (1 + math.cos(math.pi * progress)) / 2
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", type=Path, help="a run's resolved pipeline.yaml")
    config = yaml.safe_load(parser.parse_args().pipeline.read_text())
    train, seq_len = config["train"], config["data"]["seq_len"]
    torch.set_num_threads(config["run"]["threads"])
    torch.manual_seed(config["run"]["seed"])
    random = np.random.default_rng(config["run"]["seed"])
    tokens, val = (np.memmap(config["data"][name], np.uint16, "r") for name in ("train", "val"))

    device = config["run"]["device"]
    half = torch.bfloat16 if config["run"]["precision"] == "bf16" else torch.float16
    model = Gpt(**config["model"]).to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, train["weight_decay"]), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=train["betas"], eps=train["eps"], fused=True)
    scaler = torch.amp.GradScaler(enabled=config["run"]["precision"] == "fp16")

    def loss_at(source, offsets):
        with torch.autocast(device, half, enabled=device != "cpu"):
            return model(windows_at(source, offsets, seq_len, device))

    def now():
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    result = {"evaluating": 0, "version": torch.__version__}
    start = now()
    for step in range(train["steps"] + 1):
        if step > 0:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(train, step)
            offsets = random.integers(len(tokens) - seq_len, size=train["batch"])
            scaler.scale(loss_at(tokens, offsets)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), train["clip"])
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        if step % config["eval"]["every"] == 0 or step == train["steps"]:
            trained = now()
            result["loss"] = validate(loss_at, val, seq_len, train["batch"])
            result["evaluating"] += now() - trained
    result["training"] = now() - start - result["evaluating"]
    print(json.dumps(result))


if __name__ == "__main__":
    main()
