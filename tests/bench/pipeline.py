"""Times a recipe through the whole pipeline, in turns with PyTorch on the same device.

On a CPU that is pipelines/shakespeare.yaml; on a GPU, the same with GPT-2 124M's shape.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

HERE = Path(__file__).resolve().parent
RECIPE = HERE.parents[1] / "pipelines/shakespeare.yaml"
MILLRACE = os.environ["MILLRACE"]
SHAKESPEARE_BYTES = 1_115_394


GPT2 = (
    "model.layers=12 model.heads=12 model.width=768 model.vocab=50304 data.seq_len=1024 "
    "train.batch=16 train.steps=500 train.lr=6e-4 eval.every=500 eval.tokens=0"
)


def device_settings(device):
    if device == "cpu":
        return ["run.device=cpu", "eval.device=cpu", "run.precision=fp32"]
    query = "import torch; print(torch.cuda.get_device_capability()[0])"
    ampere = int(subprocess.check_output([sys.executable, "-c", query])) >= 8
    return ["run.device=cuda", f"run.precision={'bf16' if ampere else 'fp16'}", *GPT2.split()]


def measure(command, log):
    """Returns the wall time, the sum of each process's peak PSS in MB, and standard output."""
    peaks = {}
    start = time.perf_counter()
    with log.open("w") as errors:
        child = psutil.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        family = []
        for tick in range(sys.maxsize):
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, _ = child.communicate(timeout=0.1)
                break
            with contextlib.suppress(psutil.Error):
                if tick < 10:
                    family = [child, *child.children(recursive=True)]
                for process in family:
                    peaks[process.pid] = max(
                        peaks.get(process.pid, 0), process.memory_full_info().pss
                    )
    seconds = time.perf_counter() - start
    if child.returncode != 0:
        sys.exit(log.read_text())
    return seconds, sum(peaks.values()) / 1e6, output


def stand_in_text():
    """As much of Debian's fortunes as Tiny Shakespeare is long, and as many characters."""
    files = sorted(p for p in Path("/usr/share/games/fortunes").iterdir() if not p.suffix)
    text = b"".join(path.read_bytes() for path in files)
    common = sorted(range(128), key=text.count)[-65:]
    return bytes(byte for byte in text if byte in common)[:SHAKESPEARE_BYTES]


def one_round(folder, arguments):
    run = folder / "run"
    overrides = [
        f"run.dir={run}",
        f"run.threads={arguments.threads}",
        *device_settings(arguments.device),
        *arguments.overrides,
    ]
    overrides += [f"data.{split}={folder}/{split}.bin" for split in ("train", "val")]
    seconds, memory, _ = measure([MILLRACE, "run", RECIPE, "--fresh", *overrides], folder / "log")
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    loss = [row["val/loss"] for row in rows if "val/loss" in row][-1]

    loop = [sys.executable, HERE / "torch_loop.py", run / "pipeline.yaml"]
    _, torch_memory, output = measure(loop, folder / "log")
    theirs = json.loads(output)
    config = yaml.safe_load((run / "pipeline.yaml").read_text())
    tokens = config["train"]["steps"] * config["train"]["batch"] * config["data"]["seq_len"]
    whole = theirs["training"] + theirs["evaluating"]
    print(
        f"Millrace {tokens / seconds:7,.0f} tokens/s, {memory:3.0f} MB, val/loss {loss:.4f} | "
        f"PyTorch {theirs['version']} {tokens / whole:7,.0f} tokens/s "
        f"({tokens / theirs['training']:,.0f} without evaluating), "
        f"{torch_memory:3.0f} MB, val/loss {theirs['loss']:.4f}",
        flush=True,
    )
    return whole / seconds, theirs["training"] / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare; by default, a stand-in")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        text = arguments.text.read_bytes() if arguments.text else stand_in_text()
        prepare = [MILLRACE, "prepare", "--tokenizer", "char", "--out", name, "-"]
        subprocess.run(prepare, input=text, check=True)
        rounds = [one_round(Path(name), arguments) for _ in range(arguments.rounds)]

    print(f"The whole of `millrace run` ({arguments.device}), start-up included, against")
    labels = ("PyTorch training and evaluating alike", "PyTorch's training steps alone")
    for label, ratios in zip(labels, zip(*rounds, strict=True), strict=True):
        print(
            f"  {label}: {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
