"""What the benchmarks share: running a command, the machine's peak, and how results are told."""

import argparse
import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"
MILLRACE = os.environ["MILLRACE"]
PROGRAMS = Path(MILLRACE).parents[1] / "tests/bench"


def options(description, rounds=3):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare; by default, a stand-in")
    parser.add_argument("--tatoeba", type=Path, help="the nld-eng folder; by default, a stand-in")
    parser.add_argument("--flores", type=Path, help="FLORES-200; by default, a stand-in")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(logical=False))
    return parser


def peak_megabytes(pid):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


@dataclass
class Measured:
    seconds: float
    memory: float  # each process's peak resident megabytes, summed
    trainer_memory: float  # that of the largest rank


def measure(command):
    peaks, trainers = {}, set()
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = psutil.Popen([str(word) for word in command], stdout=log, stderr=log)
        family = [child]
        for tick in range(sys.maxsize):
            with contextlib.suppress(psutil.TimeoutExpired):
                status = child.wait(timeout=0.1)
                break
            with contextlib.suppress(psutil.Error):
                if tick % 10 == 0:
                    family = [child, *child.children(recursive=True)]
                    trainers |= {p.pid for p in family if p.name().startswith("millrace-train")}
            for process in family:
                with contextlib.suppress(OSError):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), peak_megabytes(process.pid))
        seconds = time.perf_counter() - start
        if status != 0:
            log.seek(0)
            sys.exit(log.read())
    largest = max((peaks.get(pid, 0) for pid in trainers), default=0)
    return Measured(seconds, sum(peaks.values()), largest)


def records(run, key):
    lines = (run / "metrics.jsonl").read_text().split("\n")[:-1]
    return [row for row in map(json.loads, lines) if key in row]


def steady_rate(run, key):
    """Over the steps after the first, which touches all memory for the first time."""
    rows = records(run, key)
    steps = [row["step"] - last["step"] for last, row in itertools.pairwise(rows)]
    seconds = [count / row["train/steps_per_s"] for count, row in zip(steps, rows[1:], strict=True)]
    return sum(row[key] * s for row, s in zip(rows[1:], seconds, strict=True)) / sum(seconds)


def instruction_set():
    flags = Path("/proc/cpuinfo").read_text().split()
    best = "avx512" if "avx512f" in flags else "avx2" if "avx2" in flags else "baseline"
    return os.environ.get("MILLRACE_CPU_ISA") or best


def peak_flops(threads):
    probe = [PROGRAMS / f"peak.{instruction_set()}", str(threads)]
    return float(subprocess.check_output(probe)) * 1e9


def spread(values, form=".2f"):
    low, middle, high = (f(values) for f in (min, statistics.median, max))
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"
