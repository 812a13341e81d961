"""All of shakespeare-fast.yaml for several seeds, in turns with PyTorch on nanoGPT's recipe."""

import statistics
import tempfile
from pathlib import Path

import torch
import yaml

from corpora import prepare_text, read_text
from measuring import MILLRACE, PIPELINES, measure, options, records, spread
from torch_gpt import GptLoop

TRIAL_STEPS = 50


def faster_mode(config):
    loop = GptLoop(config)
    loop.train(2, compiled=True)
    turns = [[loop.train(TRIAL_STEPS, mode)[0] for mode in (False, True)] for _ in range(3)]
    return statistics.median(eager / compiled for eager, compiled in turns) > 1


def main():
    arguments = options(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as name:
        settings = prepare_text(read_text(arguments.text), name)
        settings += [f"run.threads={arguments.threads}", "run.device=cpu", "eval.device=cpu"]

        def run(recipe, seed, *more):
            folder = Path(name, f"{recipe}-{seed}")
            command = [MILLRACE, "run", PIPELINES / f"{recipe}.yaml", f"run.dir={folder}"]
            return measure([*command, f"run.seed={seed}", *settings, *more]), folder

        _, folder = run("shakespeare", 0, "train.steps=1")
        config = yaml.safe_load((folder / "pipeline.yaml").read_text())
        steps = yaml.safe_load((PIPELINES / "shakespeare.yaml").read_text())["train"]["steps"]
        config["train"]["steps"] = steps
        compiled, ratios = faster_mode(config), []
        for seed in range(1337, 1337 + arguments.rounds):
            config["run"]["seed"] = seed
            loop = GptLoop(config)
            loop.train(1, compiled)
            # Our turn falls in the middle of PyTorch's, so that both meet the same load.
            theirs = loop.train(steps // 2, compiled)[0]
            ours, folder = run("shakespeare-fast", seed)
            theirs += loop.train(steps // 2 - 1, compiled)[0]
            ratios.append(theirs / ours.seconds)
            print(
                f"Seed {seed}: Millrace {records(folder, 'val/loss')[-1]['val/loss']:.4f} in "
                f"{ours.seconds:.1f} s and {ours.memory:.0f} MB | PyTorch, "
                f"{'compiled' if compiled else 'eager'}: {loop.validate():.4f} in {theirs:.1f} s",
                flush=True,
            )
    print(f"The whole of `millrace run` against PyTorch's steps alone: {spread(ratios)} times")


if __name__ == "__main__":
    main()
