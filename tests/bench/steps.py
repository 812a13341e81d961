"""Training steps through the whole pipeline, in turns with PyTorch, eager and compiled."""

import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml
from transformers import AutoModelForCausalLM

from corpora import prepare_text, read_splits, read_text, write_pairs
from hf_module import NextTokenLoss
from measuring import (
    MILLRACE,
    PIPELINES,
    instruction_set,
    measure,
    options,
    peak_flops,
    peak_megabytes,
    records,
    spread,
    steady_rate,
)
from torch_gpt import GptLoop
from torch_pairs import PairLoop


@dataclass
class Case:
    steps: int  # timed in each turn
    settings: str = ""
    recipe: str = "shakespeare.yaml"


GPT2 = "model.layers=12 model.heads=12 model.width=768 model.vocab=50257"
SMOLLM2 = "model.kind=llama model.preset=smollm2-135m model.vocab=49152 "
SMOLLM2 += "model.layers=auto model.heads=auto model.width=auto"
CASES = {
    "tiny": Case(150),
    "baby": Case(
        5,
        "model.layers=6 model.heads=6 model.width=384 model.dropout=0.2 "
        "train.batch=8 data.seq_len=256",
    ),
    "short": Case(4, f"{GPT2} train.batch=4"),
    "long": Case(2, f"{GPT2} train.batch=1 data.seq_len=1024"),
    "smollm2": Case(2, f"{SMOLLM2} train.batch=4 data.seq_len=256"),
    "mexma": Case(2, "train.batch=16 data.holdout=0", "mexma-base.yaml"),
}
GPU_CASES = {"gpu": Case(100, f"{GPT2} model.vocab=50304 train.batch=16 data.seq_len=1024")}


def device_settings(device):
    if device == "cpu":
        return ["run.device=cpu", "run.precision=fp32"]
    ampere = torch.cuda.get_device_capability()[0] >= 8
    return ["run.device=cuda", f"run.precision={'bf16' if ampere else 'fp16'}"]


def flops_per_token(config):
    """Of the products that are needed: none for padding, the causal half or an unmasked token."""
    model = config["model"]
    layers, width = model["layers"], model["width"]
    layer, table = 12 * width**2, model["vocab"] * width
    if model["kind"] == "llama":
        heads = 2 * (model["heads"] + model["kv_heads"]) * model["head_size"]
        layer = width * (heads + 3 * model["ffn"])
    if model["kind"] != "mexma":
        return 6 * (layers * (layer + width * config["data"]["seq_len"]) + table)
    # Past its attention, a last layer runs only on the rows that are used: a third are masked.
    narrowed = 0.75 * (1 + 2 / 3)
    return 6 * ((2 * layers + model["head_layers"] - narrowed) * layer + table / 3)


class Contest:
    def __init__(self, case, folder, arguments):
        self.case, self.run, self.threads = case, folder / "run", arguments.threads
        if case.recipe == "shakespeare.yaml":
            self.lines, data = None, prepare_text(read_text(arguments.text), folder)[:1]
        else:
            self.lines = read_splits(arguments.tatoeba)[0]
            data = [f"data.train={write_pairs(self.lines, folder / 'train.tsv')}"]
        self.settings = [
            *f"run.dir={self.run} run.threads={self.threads} train.steps={case.steps + 1}".split(),
            *["data.val=null", "run.evaluators=0", "checkpoint.async=false"],
            *data,
            *device_settings(arguments.device),
            *case.settings.split(),
        ]

    def our_turn(self):
        subprocess.run(["rm", "-rf", self.run], check=True)
        ours = measure([MILLRACE, "run", PIPELINES / self.case.recipe, *self.settings])
        # Or writing the checkpoint out would be charged to PyTorch.
        os.sync()
        return steady_rate(self.run, "train/tokens_per_s"), ours.trainer_memory

    def torch_loop(self):
        config = yaml.safe_load((self.run / "pipeline.yaml").read_text())
        if config["model"]["kind"] == "llama":
            model = AutoModelForCausalLM.from_pretrained(self.run / "final").train()
            return GptLoop(config, NextTokenLoss(model))
        return PairLoop(config, self.run / "final", self.lines) if self.lines else GptLoop(config)


def contest(name, folder, arguments):
    case = (CASES | GPU_CASES)[name]
    us = Contest(case, folder, arguments)
    us.our_turn()
    loop = us.torch_loop()
    loop.train(2, compiled=False)
    torch_memory = peak_megabytes(os.getpid())
    loop.train(2, compiled=True)

    rates, shares, memory = {"Millrace": [], "eager": [], "compiled": []}, [], 0
    for _ in range(arguments.rounds):
        for mode in ("eager", "Millrace", "compiled"):
            if mode == "Millrace":
                before = peak_flops(arguments.threads)
                rate, peak = us.our_turn()
                machine = (before + peak_flops(arguments.threads)) / 2
                shares.append(rate * flops_per_token(loop.config) / machine)
                memory = max(memory, peak)
            else:
                seconds, tokens = loop.train(case.steps, compiled=mode == "compiled")
                rate = tokens / seconds
            rates[mode].append(rate)
    medians = {mode: statistics.median(values) for mode, values in rates.items()}
    better = max(("eager", "compiled"), key=medians.get)
    ratios = [ours / theirs for ours, theirs in zip(rates["Millrace"], rates[better], strict=True)]
    waits = [row["train/data_wait"] for row in records(us.run, "train/data_wait")[1:]]
    print(f"{name}: {spread(ratios)} times PyTorch {torch.__version__}, {better}")
    print("  tokens/s:", ", ".join(f"{mode} {rate:,.0f}" for mode, rate in medians.items()))
    print(f"  peak memory: {memory:,.0f} MB against eager PyTorch's {torch_memory:,.0f} MB")
    print(f"  waiting for data: {statistics.fmean(waits):.2%}")
    if arguments.device == "cpu":
        print(
            f"  share of {machine / 1e9:.0f} GFLOP/s ({instruction_set()}): {spread(shares, '.0%')}"
        )


def main():
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.cases:
        for name in arguments.cases:
            with tempfile.TemporaryDirectory() as folder:
                contest(name, Path(folder), arguments)
        return
    # A process for each, so that PyTorch's peak memory is that case's.
    for name in CASES if arguments.device == "cpu" else GPU_CASES:
        subprocess.run([sys.executable, *sys.argv, name], check=True)


if __name__ == "__main__":
    main()
