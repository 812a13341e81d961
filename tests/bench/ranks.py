"""A rank's peak memory and a step's time, with and without train.shard_optimizer."""

import shutil
import statistics
import tempfile
from pathlib import Path

from corpora import prepare_text, read_text
from measuring import MILLRACE, PIPELINES, measure, options, spread, steady_rate

# GPT-2 124M on so few tokens that activations take about a hundredth of its memory.
LARGE = ["model.layers=12", "model.heads=12", "model.width=768", "model.vocab=50257"]
LARGE += ["data.seq_len=16", "train.batch=1", "train.warmup=0"]


def main():
    arguments = options(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        usual = [f"run.dir={run}", "run.threads=1", "run.device=cpu", "run.evaluators=0"]
        usual += [prepare_text(read_text(arguments.text), Path(name, "data"))[0], "data.val=null"]

        def train(*settings):
            recipe = PIPELINES / "shakespeare.yaml"
            measured = measure([MILLRACE, "run", recipe, *usual, *settings])
            rate = steady_rate(run, "train/tokens_per_s")
            shutil.rmtree(run)
            return measured.trainer_memory, rate

        for optimizer, background in [("adamw", "false"), ("adamw", "true"), ("muon", "false")]:
            case = [*LARGE, "train.steps=2", "checkpoint.every=1", f"train.optimizer={optimizer}"]
            case += [f"checkpoint.async={background}"]
            one, plain, sharded = (
                train(*case, f"run.ranks={ranks}", f"train.shard_optimizer={shard}")[0]
                for ranks, shard in [(1, "true"), (4, "false"), (4, "true")]
            )
            print(
                f"{optimizer}, checkpoint.async={background}: one rank {one:.0f} MB; the largest "
                f"of four {plain:.0f} MB, and sharded {sharded:.0f} MB ({sharded / one:.1%})"
            )

        for optimizer in ("adamw", "muon"):
            case = ["train.steps=101", f"train.optimizer={optimizer}"]
            splits = (["train.accumulate=2"], ["run.ranks=2", "train.shard_optimizer=false"])
            splits += (["run.ranks=2"],)
            turns = [[train(*case, *s)[1] for s in splits] for _ in range(arguments.rounds)]
            print(
                f"{optimizer}: one rank makes {statistics.median(t[0] for t in turns):.0f} "
                f"tokens/s; two make {spread([t[1] / t[0] for t in turns])} times that, "
                f"and sharded {spread([t[2] / t[0] for t in turns])}"
            )


if __name__ == "__main__":
    main()
