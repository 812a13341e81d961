"""The PyTorch side of the GPT benchmarks: a resolved pipeline file as nanoGPT would train it."""

import math
import time

import numpy as np
import torch
from torch import nn

from gpt_module import Gpt


def rate_share(train, step):
    """Of the peak learning rate, under the cosine or the wsd schedule."""
    if step <= train["warmup"]:
        return step / train["warmup"]
    left, floor = train["steps"] + 1 - step, train["min_lr"] / train["lr"]
    if train["schedule"] == "wsd":
        height = min(1, left / round(train["decay_share"] * train["steps"]))
    else:
        height = (
            1 - math.cos(math.pi * max(0, left) / max(1, train["steps"] - train["warmup"]))
        ) / 2
    return floor + (1 - floor) * max(0, height)


def adamw(parameters, train):
    groups = [
        {"params": [p for p in parameters if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, train["weight_decay"]), (1, 0))
    ]
    return torch.optim.AdamW(groups, train["lr"], train["betas"], train["eps"], fused=True)


class GptLoop:
    def __init__(self, config, model=None):
        self.config, run, train = config, config["run"], config["train"]
        self.device, self.seq_len = run["device"], config["data"]["seq_len"]
        torch.manual_seed(run["seed"])
        self.random = np.random.default_rng(run["seed"])
        self.tokens = np.memmap(config["data"]["train"], np.uint16, "r")
        self.model = (model or Gpt(**config["model"])).to(self.device)
        self.compiled = torch.compile(self.model)
        self.optimizers = self.make_optimizers(train)
        self.peaks = [(g, g["lr"]) for o in self.optimizers for g in o.param_groups]
        self.scaler = torch.amp.GradScaler(enabled=run["precision"] == "fp16")
        self.done = 0

    def make_optimizers(self, train):
        return [adamw(list(self.model.parameters()), train)]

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
            for group, peak in self.peaks:
                group["lr"] = peak * rate_share(train, self.done)
            offsets = self.random.integers(len(self.tokens) - self.seq_len, size=train["batch"])
            self.scaler.scale(self.loss_at(model, self.tokens, offsets)).backward()
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), train["clip"])
            for optimizer in self.optimizers:
                self.scaler.step(optimizer)
                optimizer.zero_grad()
            self.scaler.update()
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
