"""What the other processes cost the trainer: slow loaders, paused peers and checkpoints."""

import contextlib
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from corpora import prepare_text, read_text
from measuring import MILLRACE, PIPELINES, PROGRAMS, measure, options, records, spread

RECIPE = PIPELINES / "shakespeare.yaml"


@contextlib.contextmanager
def live(run, settings, **environment):
    command = [MILLRACE, "run", RECIPE, f"run.dir={run}", "train.steps=1e6", "log.every=1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, *settings], env=os.environ | environment, **quiet) as child:
        try:
            while not ((run / "metrics.jsonl").exists() and records(run, "train/loss")):
                if child.poll() is not None:
                    raise SystemExit(f"{command} failed")
                time.sleep(0.1)
            yield
        finally:
            child.terminate()


def wait(seconds):
    """Returns the span, on the clock that stamps records."""
    start = time.time()
    time.sleep(seconds)
    return start, time.time()


def rates(run, spans):
    """Steps a second within each span."""
    stamps = [row["time"] for row in records(run, "train/loss")]
    within = ([stamp for stamp in stamps if start < stamp < end] for start, end in spans)
    return [(len(inside) - 1) / (inside[-1] - inside[0]) for inside in within]


def data_wait(run, settings, _):
    measure([MILLRACE, "run", RECIPE, f"run.dir={run}", "train.steps=500", *settings])
    waits = [row["train/data_wait"] for row in records(run, "train/data_wait")[1:]]
    print(f"The trainer waits for data for {statistics.fmean(waits):.2%} of its time")


def slow_loaders(run, settings, _):
    spans, counts = [], (1, 2, 3, 4)
    with live(run, [*settings, "run.evaluators=0"], LD_PRELOAD=str(PROGRAMS / "slow_reads.so")):
        for count in counts:
            subprocess.run([MILLRACE, "scale", run, str(count)], check=True, capture_output=True)
            time.sleep(2)
            spans.append(wait(6))
    speeds = rates(run, spans)
    gains = ", ".join(
        f"{n}: {speed / speeds[0]:.2f}" for n, speed in zip(counts, speeds, strict=True)
    )
    print(f"With 10 ms a read, one loader feeds {speeds[0]:.1f} steps/s; as a multiple, {gains}")


def paused_peers(run, settings, rounds):
    spans = {"evaluator": [], "logger": []}
    # Evaluations so short that the cores they take from the trainer do not hide a cost.
    with live(run, [*settings, "eval.every=20", "eval.batches=1", "eval.tokens=0"]):
        for _ in range(5 * rounds):
            for role, turns in spans.items():
                pid = int((run / f"pids/{role}-0.pid").read_text().split()[0])
                turns.append(wait(1))
                os.kill(pid, signal.SIGSTOP)
                turns.append(wait(1))
                os.kill(pid, signal.SIGCONT)
    for role, turns in spans.items():
        speeds = rates(run, turns)
        ratios = [paused / usual for usual, paused in zip(speeds[::2], speeds[1::2], strict=True)]
        print(f"With the {role} paused, training runs at {spread(ratios, '.1%')} of its speed")


def checkpoints(run, settings, rounds):
    gpt2 = ["model.layers=12", "model.heads=12", "model.width=768", "model.vocab=50257"]
    saves = [f"train.steps={10 * rounds + 11}", "checkpoint.every=10", "checkpoint.async=true"]
    settings = [*settings, *gpt2, *saves, "train.batch=4", "data.val=null", "run.evaluators=0"]
    measure([MILLRACE, "run", RECIPE, f"run.dir={run}", *settings])
    # The first touches the copy's memory for the first time, and the last needs no copy.
    first, *rows, _ = records(run, "checkpoint/stall_s")
    size = 3 * (run / "final/model.safetensors").stat().st_size
    source, target = bytearray(b"1") * size, bytearray(b"2") * size
    start = time.perf_counter()
    memoryview(target)[:] = source
    copy = time.perf_counter() - start
    stalls, writes = ([row[f"checkpoint/{key}_s"] for row in rows] for key in ("stall", "write"))
    print(
        f"A GPT-2 124M checkpoint of {size / 1e9:.1f} GB takes {spread(writes)} s to write, and "
        f"holds up the trainer for {spread(stalls)} s ({first['checkpoint/stall_s']:.2f} s the "
        f"first time); copying as much memory takes {copy:.2f} s"
    )


def main():
    cases = {case.__name__: case for case in (data_wait, slow_loaders, paused_peers, checkpoints)}
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = prepare_text(read_text(arguments.text), folder)
        settings += [f"run.threads={arguments.threads}", "run.device=cpu", "eval.device=cpu"]
        for name in arguments.cases or cases:
            cases[name](Path(folder, name), settings, arguments.rounds)


if __name__ == "__main__":
    main()
