"""Times all of pipelines/tatoeba.yaml, in turns with a padded PyTorch version."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import yaml
from transformers import AutoTokenizer

from pipeline import HERE, MILLRACE, measure
from torch_mexma import NO_TARGET, PADDING, Mexma, adamw, pad

PIPELINES = HERE.parents[1] / "pipelines"
UNTIMED = 10


def read_splits(tatoeba):
    if not tatoeba:
        lines = subprocess.check_output([PIPELINES / "catalogues", "de"], text=True).split("\n")
        return lines[1001:-1], lines[1:1001]
    sides = {
        s: [(tatoeba / f"{s}.{name}").read_text().split("\n")[:-1] for name in ("nld", "eng")]
        for s in ("train", "test")
    }
    train, test = (["\t".join(pair) for pair in zip(*sides[s], strict=True)] for s in sides)
    return train[:20_000], test


def masked_side(rows, vocabulary):
    clean = pad(rows, PADDING)
    chosen = (torch.rand(clean.shape) < 0.4) & (clean > 3)
    fate = torch.rand(clean.shape)
    masked = torch.where(chosen & (fate < 0.8), vocabulary - 1, clean)
    masked = torch.where(
        chosen & (fate > 0.9), torch.randint_like(clean, 4, vocabulary - 1), masked
    )
    return clean, masked, torch.where(chosen, clean, NO_TARGET)


def torch_rate(run, lines, steps):
    """Steps a second, with the batches made beforehand."""
    config = yaml.safe_load((run / "pipeline.yaml").read_text())
    tokenizer = AutoTokenizer.from_pretrained(run / "final")
    batches = []
    for _ in range(UNTIMED + steps):
        pairs = [line.split("\t") for line in random.sample(lines, config["train"]["batch"])]
        sides = (tokenizer(list(side)).input_ids for side in zip(*pairs, strict=True))
        batches.append([masked_side(rows, len(tokenizer)) for rows in sides])
    model = Mexma(run / "final").train()
    optimizer = adamw(model, config["train"], fused=True)
    for step, batch in enumerate(batches):
        if step == UNTIMED:
            start = time.perf_counter()
        model(*batch, config["loss"])["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config["train"]["clip"])
        optimizer.step()
        optimizer.zero_grad()
    return steps / (time.perf_counter() - start)


def one_round(folder, lines, arguments, seed):
    run = folder / "run"
    overrides = [
        f"run.dir={run}",
        f"run.seed={seed}",
        f"run.threads={arguments.threads}",
        "run.device=cpu",
        "eval.device=cpu",
    ]
    overrides += [
        f"data.train={folder}/train.tsv",
        f"data.val={folder}/test.tsv",
        *arguments.overrides,
    ]
    command = [MILLRACE, "run", PIPELINES / "tatoeba.yaml", "--fresh", *overrides]
    seconds, memory, _ = measure(command, folder / "log")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    scores = [row for row in rows if "val/xsim" in row]
    ours, theirs = scores[-1]["step"] / seconds, torch_rate(run, lines, arguments.torch_steps)
    print(
        f"Seed {seed}: Millrace {ours:.1f} steps/s, {memory:.0f} MB, "
        f"xSIM {scores[0]['val/xsim']:.1f} to {scores[-1]['val/xsim']:.1f} | "
        f"PyTorch {torch.__version__} {theirs:.1f} steps/s",
        flush=True,
    )
    return ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tatoeba", type=Path, help="the nld-eng folder; by default, a stand-in")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--torch-steps", type=int, default=300)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    train, test = read_splits(arguments.tatoeba)
    with tempfile.TemporaryDirectory() as name:
        for split, lines in (("train", train), ("test", test)):
            Path(name, f"{split}.tsv").write_text("\n".join(["src\ttrg", *lines, ""]))
        ratios = [
            one_round(Path(name), train, arguments, 1337 + i) for i in range(arguments.rounds)
        ]
    print(
        "The whole of `millrace run`, start-up and evaluations included, against PyTorch's "
        f"steps alone: {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
