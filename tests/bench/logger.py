"""The logger's rate, its memory, and the size of its report, over a million steps.

PYTHONPATH=tests/support python tests/bench/logger.py [--steps N]"""

import argparse
import math
import random
import re
import tempfile
import time
from pathlib import Path

import msgpack

from harness import Workspace
from standalone_logger import StandaloneLogger, reported, spikes_of
from synthetic_metrics import Records, training

PARCEL = 1000  # records; about what a sender that is ahead puts in one


def parcels(steps, spikes):
    noise, records = random.Random(1), Records()
    for step in range(1, steps + 1):
        loss = spikes.get(step, 2 + 3 / math.sqrt(step) + noise.gauss(0, 0.05))
        others = {
            "perplexity": math.exp(loss),
            "grad_norm": noise.lognormvariate(0, 0.2),
            "lr": 1e-3 * (1 - step / steps),
            "tokens_per_s": noise.gauss(1e5, 1e3),
            "steps_per_s": noise.gauss(100, 1),
            "data_wait": noise.random() / 100,
        }
        records.add("trainer", step, training(step, loss, **others))
        if step % 500 == 0:
            scores = {"val/loss": loss + 0.1, "val/perplexity": math.exp(loss + 0.1)}
            records.add("evaluator", step, {**scores, "sample": "the mill turns. " * 20})
        if len(records) >= PARCEL or step == steps:
            yield len(records), b"".join(map(msgpack.packb, records))
            records.clear()


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def last_csv_step(folder):
    with (folder / "metrics.csv").open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - 2000))
        return max(map(int, re.findall(rb"\n(\d+),", file.read())), default=0)


def measure(logger, steps):
    spikes = {int(steps * share): 9.0 + i for i, share in enumerate((0.123457, 0.5, 0.987))}
    ready = list(parcels(steps, spikes))
    count = sum(size for size, _ in ready)
    logger.configure(train={"steps": steps}, log={"tensorboard": True})
    logger.start()
    start = time.perf_counter()
    for _, parcel in ready:
        logger.send_packed(parcel)
    taken = time.perf_counter() - start
    while not (logger.folder / "metrics.csv").exists() or last_csv_step(logger.folder) < steps:
        time.sleep(0.02)
    level = time.perf_counter() - start
    peak = peak_megabytes(logger.process.pid)
    logger.stop()

    peaks = spikes_of(reported(logger.folder / "report.html")[0]["curves"]["train/loss"])
    kept = sum(peaks.get(step) == loss for step, loss in spikes.items())
    size = (logger.folder / "report.html").stat().st_size / 1e6
    print(f"{count:,} records, with the report, CSV, TensorBoard and plain console lines on")
    print(f"the sinks had them all after {level:.1f} s, which is {count / level:,.0f} records/s")
    return [
        (f"{count / taken:,.0f} records/s acknowledged", "50,000 or more", count / taken >= 50_000),
        (f"{peak:.0f} MB of memory at the peak", "under 100", peak < 100),
        (f"{size:.2f} MB of report", "under 2", size < 2),
        (f"{kept} one-step spikes at their step and height", len(spikes), kept == len(spikes)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        work = Workspace(Path(folder))
        logger = StandaloneLogger(work)
        try:
            results = measure(logger, steps)
        finally:
            work.end_processes()
            logger.close()
    for figure, target, met in results:
        print(f"{figure} (target: {target}){'' if met else ': MISSED'}")


if __name__ == "__main__":
    main()
