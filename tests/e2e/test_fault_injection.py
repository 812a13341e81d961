"""Fails each write, fsync, rename, mkdir, link and unlink of a command in turn, and runs it again.

A seeded sample runs by default. `make test-sweep` sets MILLRACE_SWEEP=all, which tries every call
with every fault.
"""

import os
import random
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from fault_injection import FAULTS, SUPPORTED, Injector, without_chance
from harness import MILLRACE, sentences
from sentence_pairs import GOLDEN, MODEL

pytestmark = pytest.mark.skipif(not SUPPORTED, reason="needs seccomp of Linux 5.19 on x86-64")

WHOLE = os.environ.get("MILLRACE_SWEEP") == "all"
# The whole sweep is cut into tests that can run side by side.
PARTS = 24 if WHOLE else 1

SHORT = ("run", "pipeline.yaml", "run.threads=1", "train.steps=4", "train.warmup=0")
SHORT += ("checkpoint.every=2", "checkpoint.keep=1", "eval.every=3", "eval.batches=1")
TEXT = (*SHORT, "data.train=text.txt", "data.val=null", "data.holdout=4", "eval.tokens=2")
PAIRS = (*SHORT, f"data.train={GOLDEN}/pairs.csv", "data.val=null", "data.holdout=4")
PAIRS += (f"model.init={MODEL}", "model.kind=mexma", "model.head_heads=2")
PAIRS += tuple(f"model.{key}=auto" for key in ("layers", "heads", "width"))
CHARACTERS = ("prepare", "--threads=1", "--tokenizer=char", "--out=out")
SENTENCES = ("prepare", "--threads=1", f"--tokenizer={MODEL}", "--out=out", f"{GOLDEN}/pairs.csv")
# Under Slurm, running a command with --fresh again is a requeue.
REQUEUED = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}


class Scenario(NamedTuple):
    command: tuple
    before: tuple = ()
    programs: tuple = ()  # whose calls fail, where not everyone's
    sample: int = 6


SCENARIOS = {
    "run": Scenario((*TEXT, "log.tensorboard=true", "checkpoint.snapshot_every=4"), sample=30),
    "extend": Scenario((*TEXT, "train.steps=6"), TEXT, ("plan", "trainer")),
    "fresh": Scenario((*TEXT, "run.seed=2", "--fresh"), TEXT, ("plan",)),
    "rewind": Scenario((*TEXT, "checkpoint.resume=run/final", "train.steps=5"), TEXT, ("plan",)),
    "pairs": Scenario(PAIRS, programs=("plan",)),
    "prepare": Scenario((*CHARACTERS, "text.txt")),
    "prepare-again": Scenario((*CHARACTERS, "other.txt"), (*CHARACTERS, "text.txt")),
    "prepare-pairs": Scenario(SENTENCES),
    "prepare-pairs-again": Scenario((*SENTENCES, "--val-fraction=0"), SENTENCES),
}


def outcome(work):
    """What must not depend on a fault."""
    names = (path.relative_to(work.path) for path in work.path.rglob("*"))
    found = {"names": sorted(without_chance(str(name)) for name in names)}
    for pattern in ("out/**/*", "run*/*/*.safetensors", "run*/snapshots/*/*.safetensors"):
        found |= {path: path.read_bytes() for path in work.path.glob(pattern) if path.is_file()}
    for run in work.path.glob("run*"):
        found[run] = [work.series(key, run.name) for key in ("train/loss", "val/loss")]
        found[run / "samples"] = work.logged("sample", run.name) and work.series("sample", run.name)
        stamps = [
            (row["source"], row["instance"], row["attempt"], row["sequence"])
            for row in work.rows(run=run.name)
        ]
        assert len(set(stamps)) == len(stamps)
        found[run / "metrics.csv"] = (run / "metrics.csv").read_text().count("\n") > 1
    return found


def restore(work, saved):
    for path in work.path.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    subprocess.run(["cp", "-a", f"{saved}/.", work.path], check=True)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_command_that_met_a_fault_is_completed_by_running_it_again(
    work, tmp_path_factory, record_property, name, part
):
    scenario, saved = SCENARIOS[name], tmp_path_factory.mktemp("saved")
    (work / "other.txt").write_text(sentences().upper(), encoding="utf-8")
    if scenario.before:
        work.call(*scenario.before)
    subprocess.run(["cp", "-a", f"{work.path}/.", saved], check=True)
    log = Path(tmp_path_factory.mktemp("log"), "said")

    def attempt(injector):
        restore(work, saved)
        with log.open("wb") as said:
            return injector.run(MILLRACE, *scenario.command, env=REQUEUED, stdout=said, stderr=said)

    clean = Injector(work)
    assert attempt(clean) == 0, log.read_text()
    expected = outcome(work)
    assert any(key != "names" for key in expected), "the command made nothing"
    calls = sorted(
        c for c in clean.calls if c.program in scenario.programs or not scenario.programs
    )
    assert {"write", "fsync", "rename", "mkdir"} <= {call.kind for call in calls}
    trials = [(call, fault) for call in calls for fault in FAULTS]
    if WHOLE:
        # By the call itself, since how often a journal is written differs between clean runs.
        trials = [t for t in trials if random.Random(str(t)).randrange(PARTS) == part]
    else:
        trials = random.Random(0).sample(trials, scenario.sample)

    struck = 0
    for call, fault in trials:
        injector = Injector(work, call, fault)
        status = attempt(injector)
        struck += call in injector.calls
        story = f"{fault} at {call}: exit {status}\n{log.read_text()}"
        assert status in (0, 1, 2) or (status == -9 and fault not in ("ENOSPC", "EIO")), story
        assert status <= 0 or "millrace: " in story, story
        if status == 0:
            found = outcome(work)
            assert all(found.get(key) == expected[key] for key in expected if key != "names"), story
        again = work.spawn(MILLRACE, *scenario.command, env=REQUEUED)
        story += again.communicate()[1].decode()
        assert again.returncode == 0, story
        found = outcome(work)
        assert found == expected, f"{set(found['names']) ^ set(expected['names'])}\n{story}"
    record_property("faults", struck)
    assert struck >= len(trials) / 2
