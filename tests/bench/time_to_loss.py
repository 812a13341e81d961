"""The time to a validation loss.

shakespeare: the sprint recipe, in turns with PyTorch on nanoGPT's recipe and on the same one.
tatoeba: the file of `millrace init`, in turns with GPT-2 under AdamW, both in Millrace.
"""

import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from corpora import prepare_text, read_english, read_text
from measuring import MILLRACE, PIPELINES, options, records, spread, steady_rate
from torch_gpt import GptLoop
from torch_sprint import MUONS, SprintLoop

# No recipe was tuned on these.
FIRST_SEED = 101
TRIAL_STEPS = 30
BASELINE_RATES = (1e-3, 2e-3, 3e-3, 5e-3)
INIT_STEPS = 550


@dataclass
class Run:
    folder: Path
    seconds: float  # of the whole command

    @property
    def loss(self):
        return records(self.folder, "val/loss")[-1]["val/loss"]

    @property
    def config(self):
        return yaml.safe_load((self.folder / "pipeline.yaml").read_text())

    def __str__(self):
        return f"{self.loss:.4f} in {self.seconds:.2f} s"


def runner(folder, settings):
    def run(file, *more):
        into = Path(tempfile.mkdtemp(dir=folder), "run")
        command = [MILLRACE, "run", file, f"run.dir={into}", *settings, *more]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return Run(into, time.perf_counter() - start)

    return run


def fastest(loops):
    """The index of the fastest loop, and whether it is then compiled."""
    seconds = {(i, compiled): [] for i in range(len(loops)) for compiled in (False, True)}
    for _ in range(4):
        for (i, compiled), turns in seconds.items():
            turns.append(loops[i].train(TRIAL_STEPS, compiled)[0])
    return min(seconds, key=lambda way: statistics.median(seconds[way][1:]))


def train_around(loop, compiled, turn):
    """PyTorch's seconds for its steps after the first, and the result of a turn amid them."""
    steps = loop.config["train"]["steps"]
    loop.train(1, compiled)
    seconds = loop.train(steps // 2, compiled)[0]
    result = turn()
    return seconds + loop.train(steps - loop.done, compiled)[0], result


def shakespeare(folder, settings, arguments):
    run = runner(folder, settings + prepare_text(read_text(arguments.text), folder))
    recipe, sprint = PIPELINES / "shakespeare.yaml", PIPELINES / "shakespeare-sprint.yaml"
    nano, first = run(recipe, "train.steps=1").config, run(sprint)
    nano["train"]["steps"] = yaml.safe_load(recipe.read_text())["train"]["steps"]
    nano_compiled = fastest([GptLoop(nano)])[1]
    muon, compiled = fastest([SprintLoop(first.config, first.folder / "final", m) for m in MUONS])
    print(f"nanoGPT compiled: {nano_compiled}; sprint compiled: {compiled}, {MUONS[muon].__name__}")

    def compare(seed):
        nano["run"]["seed"] = seed
        same = first.config
        same["run"]["seed"] = seed
        loops = GptLoop(nano), SprintLoop(same, first.folder / "final", MUONS[muon])
        nano_seconds, (same_seconds, ours) = train_around(
            loops[0],
            nano_compiled,
            lambda: train_around(loops[1], compiled, lambda: run(sprint, f"run.seed={seed}")),
        )
        our_steps = (same["train"]["steps"] - 1) / steady_rate(ours.folder, "train/steps_per_s")
        print(
            f"Seed {seed}: Millrace {ours}, of which steps {our_steps:.2f} | PyTorch: the same "
            f"{loops[1].validate():.4f} in {same_seconds:.2f} s, "
            f"nanoGPT's {loops[0].validate():.4f} in {nano_seconds:.1f} s"
        )
        return nano_seconds / ours.seconds, nano_seconds / same_seconds, same_seconds / our_steps

    seeds = range(FIRST_SEED, FIRST_SEED + (arguments.rounds or 5))
    whole, by_recipe, by_steps = zip(*map(compare, seeds), strict=True)
    print(f"The whole of `millrace run` against PyTorch's steps for nanoGPT: {spread(whole)} times")
    print(f"  the recipe alone, both in PyTorch: {spread(by_recipe)}")
    print(f"  our steps against PyTorch's, on the same recipe: {spread(by_steps)}")


def tatoeba(folder, settings, arguments):
    data = prepare_text(read_english(arguments.tatoeba), folder, "bpe:4096", 0.03)
    run = runner(folder, [*settings, *data, "data.holdout=0", "eval.every=0", "eval.batches=all"])
    baseline, ours = PIPELINES / "shakespeare.yaml", folder / "llama.yaml"
    subprocess.run([MILLRACE, "init", "llama", ours], check=True, capture_output=True)
    losses = {
        lr: run(baseline, f"train.lr={lr}", "train.min_lr=auto").loss for lr in BASELINE_RATES
    }
    best = min(losses, key=losses.get)
    print("GPT-2 by train.lr:", ", ".join(f"{lr}: {loss:.4f}" for lr, loss in losses.items()))
    shares = []
    for seed in range(FIRST_SEED, FIRST_SEED + (arguments.rounds or 3)):
        old = run(baseline, f"run.seed={seed}", f"train.lr={best}", "train.min_lr=auto")
        new = run(ours, f"run.seed={seed}", f"train.steps={INIT_STEPS}")
        shares.append(new.seconds / old.seconds)
        print(f"Seed {seed}: GPT-2 with AdamW {old} | the file of `init` {new}")
    print(f"Its share of GPT-2's time: {spread(shares)}")


def main():
    cases = {case.__name__: case for case in (shakespeare, tatoeba)}
    parser = options(__doc__, rounds=None)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    settings = [f"run.threads={arguments.threads}", "run.device=cpu", "eval.device=cpu"]
    for name in arguments.cases or cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder), settings, arguments)


if __name__ == "__main__":
    main()
