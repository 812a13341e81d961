"""The PyTorch side of the GPT benchmarks: a resolved pipeline file as nanoGPT would train it."""

import math
import time

import numpy as np
import torch
from torch import nn

from gpt_module import Gpt


def learning_rate(train, step):
    if step <= train["warmup"]:
        return train["lr"] * step / train["warmup"]
    progress = min(1, (step - 1 - train["warmup"]) / max(1, train["steps"] - train["warmup"]))
    return (
        train["min_lr"] + (train["lr"] - train["min_lr"]) * (1 + math.cos(math.pi * progress)) / 2
    )


class GptLoop:
    def __init__(self, config, model=None):
        self.config, run, train = config, config["run"], config["train"]
        self.device, self.seq_len = run["device"], config["data"]["seq_len"]
        torch.manual_seed(run["seed"])
        self.random = np.random.default_rng(run["seed"])
        self.tokens = np.memmap(config["data"]["train"], np.uint16, "r")
        self.model = (model or Gpt(**config["model"])).to(self.device)
        self.compiled = torch.compile(self.model)
        groups = [
            {
                "params": [p for p in self.model.parameters() if p.dim() == dim],
                "weight_decay": decay,
            }
            for dim, decay in ((2, train["weight_decay"]), (1, 0))
        ]
        self.optimizer = torch.optim.AdamW(
            groups, betas=train["betas"], eps=train["eps"], fused=True
        )
        self.scaler = torch.amp.GradScaler(enabled=run["precision"] == "fp16")
        self.done = 0

    def now(self):
        if self.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    def loss_at(self, model, tokens, offsets):
        windows = tokens[offsets[:, None] + np.arange(self.seq_len + 1)]
        windows = torch.from_numpy(windows.astype(np.int64))
        if self.device == "cpu":
            return model(windows)
        half = torch.bfloat16 if self.config["run"]["precision"] == "bf16" else torch.float16
        with torch.autocast(self.device, half):
            return model(windows.pin_memory().to(self.device, non_blocking=True))

    def train(self, steps, compiled):
        """Returns the seconds that so many more steps take, and their tokens."""
        train, model = self.config["train"], self.compiled if compiled else self.model
        start = self.now()
        for _ in range(steps):
            self.done += 1
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate(train, self.done)
            offsets = self.random.integers(len(self.tokens) - self.seq_len, size=train["batch"])
            self.scaler.scale(self.loss_at(model, self.tokens, offsets)).backward()
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), train["clip"])
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
        return self.now() - start, steps * train["batch"] * self.seq_len

    @torch.no_grad()
    def validate(self):
        tokens = np.memmap(self.config["data"]["val"], np.uint16, "r")
        starts = np.arange((len(tokens) - 1) // self.seq_len) * self.seq_len
        parts = np.array_split(starts, math.ceil(len(starts) / self.config["train"]["batch"]))
        self.model.eval()
        total = sum(self.loss_at(self.model, tokens, part) * len(part) for part in parts)
        self.model.train()
        return total.item() / len(starts)
