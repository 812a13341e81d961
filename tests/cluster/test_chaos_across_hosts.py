"""Random faults of ranks, hosts and links change nothing.

MILLRACE_HOST_FAULTS sets how many there are, and MILLRACE_TEST_SEED varies them.
"""

import contextlib
import dataclasses
import itertools
import os
import random
import re
import signal
import time

import pytest

from harness import PATIENCE, PROGRAMS, needs_mpi, wait_for

pytestmark = needs_mpi
FAULTS = int(os.environ.get("MILLRACE_HOST_FAULTS", "10"))
SEED = int(os.environ.get("MILLRACE_TEST_SEED", "1"))
# Most of a fault's time is waiting, so many are shared out among runs that can go side by side.
RUNS = min(4, 1 + FAULTS // 20)
RANKS, HANG_TIMEOUT = 3, 3
SETTINGS = ("run.threads=1", "model.dropout=0.1", "train.batch=20", "train.decay_steps=1000")
SETTINGS += ("checkpoint.every=30", "eval.every=50")
PERSISTENT = ("run.max_restarts=100000", "run.backoff=0", f"run.hang_timeout={HANG_TIMEOUT}")


@dataclasses.dataclass
class Fault:
    kind: str
    suspects: set  # the ranks that the restart may name
    began: float
    moment: str
    must_restart: bool
    reports: list = dataclasses.field(default_factory=list)  # of the restarts that followed

    def is_named(self):
        firsts = (re.search(r"rank (\d+)", report) for report in self.reports)
        return any(first and int(first[1]) in self.suspects for first in firsts)


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def our_programs(hosts):
    """Not the remote shells, which outlast a killed host as ssh would."""
    commands = (words for host in hosts for words in host.processes().values())
    return [words for words in commands if any(str(PROGRAMS) in word for word in words[:2])]


class Chaos:
    """Each kind of fault is a context: it strikes on entry, and is mended on exit. It yields the
    ranks that it struck."""

    def __init__(self, hosts, seed):
        self.hosts, self.work, self.random = hosts, hosts.work, random.Random(seed)
        self.settings = (*SETTINGS, *PERSISTENT, *hosts.ranks(RANKS))
        self.faults, self.old_pids, self.old_saves = [], set(), set()
        self.start()

    def start(self):
        self.process = self.hosts[0].start(*self.settings, "train.steps=1e8")

    @contextlib.contextmanager
    def kill_rank(self, rank, pid):
        send(pid, signal.SIGKILL)
        yield {rank}

    @contextlib.contextmanager
    def kill_host(self, rank, pid):
        self.hosts[rank].kill()
        yield {rank}
        self.hosts[rank].boot()
        if rank == 0:
            self.start()

    @contextlib.contextmanager
    def pause_rank(self, rank, pid):
        send(pid, signal.SIGSTOP)
        yield {rank}
        send(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def pause_host(self, rank, pid):
        self.hosts[rank].pause()
        yield {rank}
        self.hosts[rank].resume()

    @contextlib.contextmanager
    def cut_host(self, rank, pid):
        self.hosts[rank].cut()
        # To the first host, it is the others that have gone.
        yield {rank} if rank else set(range(1, RANKS))
        self.hosts[rank].mend()

    @contextlib.contextmanager
    def cut_pair(self, rank, pid):
        other = (rank + 1) % RANKS
        self.hosts[rank].cut(self.hosts[other])
        yield {rank, other}
        self.hosts[rank].mend(self.hosts[other])

    def deal(self):
        """Yields (kind, whether it outlasts run.hang_timeout), each as often as any other."""
        deck = [(self.kill_rank, True), (self.kill_host, True)]
        for kind in (self.pause_rank, self.pause_host, self.cut_host, self.cut_pair):
            deck += [(kind, False), (kind, True)]
        while True:
            yield from self.random.sample(deck, len(deck))

    def await_(self, condition):
        def check():
            assert self.process.poll() is None, self.said()
            return condition()

        return wait_for(check)

    def said(self):
        return re.sub(r"(?m)^step .*\n", "", (self.work / "console").read_text())[-3000:]

    def reports_since(self, moment):
        return [row["fault"] for row in self.work.logged("fault") if row["time"] > moment]

    def await_training(self):
        now = time.time()
        self.await_(lambda: sum(row["time"] > now for row in self.work.rows("train/loss")) >= 12)
        # The ranks from before a restart must have ended.
        self.await_(lambda: all(len(self.hosts.rank_pids(r)) == 1 for r in range(RANKS)))
        self.old_pids.clear()

    def saves(self):
        """The checkpoints that are being written, and not those that a fault has left."""
        with contextlib.suppress(FileNotFoundError):
            return set(os.listdir(self.work / "run/checkpoints/.writing")) - self.old_saves
        return set()

    def choose_moment(self, rank, restarting):
        """Returns at the moment to strike, with the rank's pid."""
        delay, aims_at_save = self.random.random() / 5, self.random.random() < 0.6
        pid = self.await_(lambda: max({*self.hosts.rank_pids(rank)} - self.old_pids, default=0))
        time.sleep(delay)
        self.old_pids |= {pid for r in range(RANKS) for pid in self.hosts.rank_pids(r)}
        self.old_saves |= self.saves()
        deadline = time.monotonic() + 3
        while aims_at_save and not (restarting or self.saves() or time.monotonic() > deadline):
            time.sleep(0.0005)
        return pid

    def strike(self, kind, lasts, restarting):
        """Returns whether the ranks are now being restarted."""
        rank, brief = self.random.randrange(RANKS), self.random.uniform(0, HANG_TIMEOUT / 3)
        kills = kind in (self.kill_rank, self.kill_host)
        name = kind.__name__.replace("_", " ") + ("" if kills else ", long" if lasts else ", brief")
        # Nobody watches while the first host is down or paused, and a start has longer.
        unwatched = rank == 0 and kind in (self.kill_host, self.pause_host)
        must_restart = lasts and not unwatched and not restarting

        pid = self.choose_moment(rank, restarting)
        began, saves = time.time(), self.saves()
        with kind(rank, pid) as suspects:
            saving = saves & self.saves()
            moment = "restart" if restarting else "checkpoint" if saving else "training"
            print(f"{time.strftime('%T')} {name} {rank}, during {moment}", flush=True)
            self.faults.append(Fault(name, suspects, began, moment, must_restart))
            if must_restart:
                self.await_(lambda: self.reports_since(began))
            elif not kills:
                time.sleep(2 * HANG_TIMEOUT if lasts else brief)
        return must_restart

    def run(self, count):
        deck, restarting, every_other = self.deal(), False, itertools.cycle((True, False))
        for _ in range(count):
            if not restarting:
                self.await_training()
            restarting = self.strike(*next(deck), restarting) and next(every_other)
        self.await_training()
        self.hosts[0].call("stop", "run")
        assert self.process.wait(PATIENCE) == 143, self.said()
        self.review()

    def review(self):
        """Finds in the metrics which restarts each fault caused, and which it came too late for."""
        for row in self.work.logged("fault"):
            if earlier := [fault for fault in self.faults if fault.began < row["time"]]:
                earlier[-1].reports.append(row["fault"])
        times = [row["time"] for row in self.work.rows("train/loss")]
        for fault in (fault for fault in self.faults if fault.moment == "restart"):
            restarted = max(r["time"] for r in self.work.rows("fault") if r["time"] < fault.began)
            if any(restarted < moment < fault.began for moment in times):
                fault.moment = "training"


@pytest.mark.parametrize("number", range(RUNS))
def test_faults_across_hosts_change_nothing(work, cluster, record_property, number):
    hosts = cluster(RANKS)
    chaos = Chaos(hosts, f"{SEED}.{number}")
    chaos.run(len(range(number, FAULTS, RUNS)))

    steps = max(work.series("train/loss")) + 10
    hosts[0].run(*chaos.settings, f"train.steps={steps}")
    wait_for(lambda: not our_programs(hosts))
    quiet = (f"run.ranks={RANKS}", f"train.steps={steps}", "checkpoint.every=0", "run.dir=quiet")
    assert work.start(*SETTINGS, *quiet).wait(PATIENCE + FAULTS) == 0
    assert work.weights() == work.weights("quiet")
    assert list(work.series("train/loss")) == list(range(1, steps + 1))
    for key in ("train/loss", "val/loss"):
        assert work.series(key) == work.series(key, "quiet")

    outcomes = [(f.kind, f.moment, bool(f.reports), f.is_named()) for f in chaos.faults]
    record_property("host_faults", outcomes)
    print(*chaos.faults, sep="\n")
    assert all(fault.is_named() for fault in chaos.faults if fault.must_restart)
