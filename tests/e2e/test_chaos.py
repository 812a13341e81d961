"""Random kills, pauses and rescaling change nothing. MILLRACE_CHAOS_KILLS sets how many kills."""

import collections
import contextlib
import os
import random
import signal
import time

import pytest

from harness import PATIENCE, wait_for
from sentence_pairs import GOLDEN

KILLS = int(os.environ.get("MILLRACE_CHAOS_KILLS", "20"))
SETTINGS = (
    "model.dropout=0.1",
    "train.decay_steps=1000",
    "checkpoint.every=7",
    "eval.every=20",
    "run.max_restarts=100000",
    "run.backoff=0",
)


class Chaos:
    def __init__(self, work, settings):
        self.work, self.settings = work, (*settings, "train.steps=100000000")
        self.random, self.done = random.Random(1), collections.Counter()
        self.process = work.start(*self.settings)
        work.await_step(1)

    def send(self, number, role=None):
        pids = wait_for(
            lambda: len(pids := self.work.status()["pids"]) >= 4 and "trainer-0" in pids and pids
        )
        pid = pids[role or self.random.choice(sorted(pids))]
        if role:
            deadline = time.monotonic() + 2
            while (
                not any((self.work / "run/checkpoints").glob(".writing/*"))
                and time.monotonic() < deadline
            ):
                pass
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        return pid

    def kill(self):
        self.send(signal.SIGKILL)

    def kill_while_saving(self):
        self.send(signal.SIGKILL, "trainer-0")

    def kill_everything(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: (now := self.work.status())["state"] == "killed" and not now["pids"])
        self.process = self.work.start(*self.settings)

    def pause(self):
        pid = self.send(signal.SIGSTOP)
        time.sleep(self.random.random() / 4)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)

    def rescale(self):
        self.send(0)
        self.work.call("scale", "run", str(self.random.randint(1, 4)))

    def strike(self):
        faults = {
            self.kill: 10,
            self.kill_while_saving: 3,
            self.kill_everything: 1,
            self.pause: 3,
            self.rescale: 1,
        }
        (fault,) = self.random.choices(list(faults), list(faults.values()))
        fault()
        self.done[fault.__name__] += 1
        time.sleep(self.random.random() / 10)
        assert self.process.poll() is None, (self.work / "console").read_text()[-2000:]


@pytest.mark.parametrize("family", ["work", "mexma"])
@pytest.mark.no_asan
def test_chaos(request, family):
    work = request.getfixturevalue(family)
    settings = SETTINGS if family == "work" else (*SETTINGS, f"data.val={GOLDEN}/pairs.csv")
    chaos = Chaos(work, settings)
    while sum(count for name, count in chaos.done.items() if name.startswith("kill")) < KILLS:
        chaos.strike()
    chaos.send(0)
    work.call("stop", "run")
    assert chaos.process.wait(PATIENCE) == 143

    steps = max(work.series("train/loss")) + 10
    print(dict(chaos.done), steps, "steps")
    work.run(*settings, f"train.steps={steps}", "run.loaders=4")
    quiet = work.start(*settings, f"train.steps={steps}", "run.dir=quiet", "checkpoint.every=0")
    assert quiet.wait(PATIENCE + KILLS) == 0
    assert work.weights() == work.weights("quiet")
    assert work.series("train/loss") == work.series("train/loss", "quiet")
    assert list(work.series("train/loss")) == list(range(1, steps + 1))
    names = [
        (row["source"], row["instance"], row["attempt"], row["sequence"]) for row in work.rows()
    ]
    assert len(names) == len(set(names))
    assert work.series("val/loss") == work.series("val/loss", "quiet")
    assert list(work.series("val/loss")) == [*range(0, steps, 20), steps]
    best = [(work / run / "best/model.safetensors").read_bytes() for run in ("run", "quiet")]
    assert best[0] == best[1]
    assert not list((work / "run").rglob(".*"))
