"""Time per token and the trainer's memory at ten times the batch, the length and the data."""

import statistics
import tempfile
from pathlib import Path

from corpora import prepare_text, read_text
from measuring import MILLRACE, PIPELINES, measure, options, spread, steady_rate

WIDTH, LENGTH = 128, 64


def work(length):
    """Multiply-adds per token and layer."""
    return 12 * WIDTH**2 + WIDTH * length


def main():
    arguments = options(__doc__).parse_args()
    text = read_text(arguments.text)
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        usual = [f"run.dir={run}", f"run.threads={arguments.threads}", "run.device=cpu"]
        usual += [prepare_text(text, Path(name, "once"))[0], "data.val=null", "run.evaluators=0"]
        more_data = prepare_text(10 * text, Path(name, "tenfold"))[0]
        # The settings, and how much they multiply the work per token and the tokens per step.
        cases = {
            "batch": (["train.batch=120", "train.steps=11"], 1, 10),
            "length": (
                [f"data.seq_len={10 * LENGTH}", "train.steps=11"],
                work(10 * LENGTH) / work(LENGTH),
                10,
            ),
            "data": ([more_data, "train.steps=101"], 1, 1),
        }

        def turn(settings):
            command = [MILLRACE, "run", PIPELINES / "shakespeare.yaml", "--fresh"]
            memory = measure([*command, *usual, *settings]).trainer_memory
            return steady_rate(run, "train/tokens_per_s"), memory

        for case, (settings, more_work, more_tokens) in cases.items():
            turns = [(turn(["train.steps=101"]), turn(settings)) for _ in range(arguments.rounds)]
            times = [small[0] / large[0] for small, large in turns]
            memory = statistics.median(large[1] / small[1] for small, large in turns)
            print(
                f"Ten times the {case}: time per token {spread(times)} times, for {more_work:.2f} "
                f"times its work; memory {memory:.1f} times, for {more_tokens} times the tokens"
            )


if __name__ == "__main__":
    main()
