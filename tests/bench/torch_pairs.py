"""The PyTorch side of the MEXMA benchmarks: it goes on from a run's final weights."""

import contextlib
import random
import time

import torch
from transformers import AutoTokenizer

from torch_mexma import NO_TARGET, PADDING, Mexma, adamw, pad


def masked_side(rows, vocabulary):
    clean = pad(rows, PADDING)
    chosen = (torch.rand(clean.shape) < 0.4) & (clean > 3)
    fate = torch.rand(clean.shape)
    masked = torch.where(chosen & (fate < 0.8), vocabulary - 1, clean)
    masked = torch.where(
        chosen & (fate > 0.9), torch.randint_like(clean, 4, vocabulary - 1), masked
    )
    return clean, masked, torch.where(chosen, clean, NO_TARGET)


class PairLoop:
    def __init__(self, config, folder, lines):
        self.config, self.lines, self.random = config, lines, random.Random(0)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = Mexma(folder).train()
        self.optimizer = adamw(self.model, config["train"], fused=True)
        # Layer by layer, since every batch has another length and the whole is slow to compile.
        for layer in (*self.model.encoder.encoder.layer, *self.model.unmasking_head["layer"]):
            layer.compile(dynamic=True)

    def batch(self):
        lines = self.random.sample(self.lines, self.config["train"]["batch"])
        sides = zip(*(line.split("\t") for line in lines), strict=True)
        rows = (self.tokenizer(list(side)).input_ids for side in sides)
        return [masked_side(side, len(self.tokenizer)) for side in rows]

    def train(self, steps, compiled):
        """Returns the seconds of so many steps on ready batches, and their tokens less padding."""
        batches = [self.batch() for _ in range(steps)]
        with contextlib.nullcontext() if compiled else torch.compiler.set_stance("force_eager"):
            start = time.perf_counter()
            for batch in batches:
                self.model(*batch, self.config["loss"])["loss"].backward()
                torch.nn.utils.clip_grad_norm_(
                    self.model.parameters(), self.config["train"]["clip"]
                )
                self.optimizer.step()
                self.optimizer.zero_grad()
            seconds = time.perf_counter() - start
        return seconds, sum(int((side[0] != PADDING).sum()) for batch in batches for side in batch)
