"""Times all of pipelines/tatoeba.yaml, in turns with a padded, eager PyTorch version."""

import tempfile
from pathlib import Path

import torch
import yaml

from corpora import read_splits, write_pairs
from measuring import MILLRACE, PIPELINES, measure, options, records, spread
from torch_pairs import PairLoop

TORCH_STEPS = 300


def one_round(run, settings, lines, seed):
    command = [MILLRACE, "run", PIPELINES / "tatoeba.yaml", f"run.dir={run}", f"run.seed={seed}"]
    whole = measure([*command, *settings])
    scores = records(run, "val/xsim")
    loop = PairLoop(yaml.safe_load((run / "pipeline.yaml").read_text()), run / "final", lines)
    loop.train(10, compiled=False)
    ours = scores[-1]["step"] / whole.seconds
    theirs = TORCH_STEPS / loop.train(TORCH_STEPS, compiled=False)[0]
    print(
        f"Seed {seed}: Millrace {ours:.1f} steps/s, {whole.memory:.0f} MB, "
        f"xSIM {scores[0]['val/xsim']:.1f} to {scores[-1]['val/xsim']:.1f} | "
        f"PyTorch {torch.__version__} {theirs:.1f} steps/s",
        flush=True,
    )
    return ours / theirs


def main():
    parser = options(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    train, test = read_splits(arguments.tatoeba)
    with tempfile.TemporaryDirectory() as name:
        settings = [
            *[f"run.threads={arguments.threads}", "run.device=cpu", "eval.device=cpu"],
            f"data.train={write_pairs(train, Path(name, 'train.tsv'))}",
            f"data.val={write_pairs(test, Path(name, 'test.tsv'))}",
            *arguments.overrides,
        ]
        seeds = range(1337, 1337 + arguments.rounds)
        ratios = [one_round(Path(name, str(seed)), settings, train, seed) for seed in seeds]
    print(f"The whole of `millrace run` against PyTorch's steps alone: {spread(ratios)} times")


if __name__ == "__main__":
    main()
