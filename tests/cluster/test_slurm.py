"""pipelines/slurm.sbatch under a real Slurm with two nodes."""

import re
import signal
import time

import pytest

from harness import needs_mpi, wait_for
from ld_preload import preload
from slurm import TIME_LIMIT_PERIOD, Slurm

pytestmark = needs_mpi
# With no regular checkpoints, a run that fails to save as it stops has none to resume from.
SETTINGS = ("run.threads=1", "model.dropout=0.1", "train.decay_steps=500", "checkpoint.every=0")
SETTINGS += ("eval.every=0", "train.batch=50")
# A real model's checkpoint outlasts the second that Open MPI leaves between SIGTERM and SIGKILL.
SLOW_DISK = """
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) {
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "trainer.json"))
        for (int i = 0; i < 25; i++) usleep(100000);
    return syscall(SYS_fsync, file);
}
"""


class Job:
    """A run that goes on until `finish` gives it an end."""

    def __init__(self, work, slurm, nodes, tasks, options=""):
        self.work, self.slurm, self.ranks, self.stops = work, slurm, nodes * tasks, []
        self.options = f"--nodes={nodes} --ntasks-per-node={tasks} {options}"
        self.options += f" --export=ALL,LD_PRELOAD={preload(work, SLOW_DISK)['LD_PRELOAD']}"
        self.set_steps(10**8)
        self.submit("--fresh")

    def set_steps(self, steps):
        path = self.work / "pipeline.yaml"
        path.write_text(re.sub(r"steps: \d+", f"steps: {steps}", path.read_text()))

    def submit(self, *arguments):
        self.id = self.slurm.submit(
            self.options, " ".join(("pipeline.yaml", *SETTINGS, *arguments))
        )

    def said(self):
        return re.sub(r"(?m)^step .*\n", "", (self.work / "console").read_text())

    def awaits_term(self):
        """Whether the step that hears the start of GraceTime is there."""
        commands = (words for host in self.slurm.hosts for words in host.processes().values())
        return any(words[1:2] == ["-c"] and words[2].startswith("trap") for words in commands)

    def stop(self, action, state="PENDING"):
        """Has the action stop it in mid-training, and checks that no step was lost."""
        wait_for(self.awaits_term)
        reached = self.work.await_step(max(self.stops, default=0) + 3)
        action()
        assert self.slurm.await_state(self.id) == state, self.said()
        self.stops.append(max(self.work.series("train/loss")))
        assert self.work.checkpoints()[-1:] == self.stops[-1:] >= [reached], self.said()
        assert self.work.status()["state"] == "stopped", self.said()

    def finish(self, start):
        self.set_steps(self.stops[-1] + 5)
        start()
        wait_for(lambda: self.slurm.job(self.id)["JobState"] != "PENDING")
        assert self.slurm.await_state(self.id) == "COMPLETED", self.said()
        resumed = re.findall(r"Resuming after step ([\d,]+)", self.said())
        assert [int(step.replace(",", "")) for step in resumed] == self.stops
        assert not re.search("millrace: |srun: ", self.said()), self.said()
        self.work.run(*SETTINGS, f"run.ranks={self.ranks}", "run.dir=unbroken")
        assert self.work.weights() == self.work.weights("unbroken")
        assert self.work.series("train/loss") == self.work.series("train/loss", "unbroken")


@pytest.mark.parametrize(
    ("nodes", "tasks", "tracking"), [(2, 1, "linuxproc"), (2, 1, "pgid"), (1, 1, "linuxproc")]
)
def test_a_job_saves_however_slurm_ends_it(work, cluster, nodes, tasks, tracking):
    slurm = Slurm(hosts := cluster(2), tracking)
    job = Job(work, slurm, nodes, tasks, "--partition=graceful")
    if nodes == 2:
        assert hosts.rank_pid(1) in hosts[1].processes()
    job.stop(slurm.preempt)
    slurm.call(f"scontrol update JobId={job.id} Partition=plain")
    slurm.hasten(job.id)
    job.stop(slurm.preempt)
    slurm.hasten(job.id)
    job.stop(lambda: slurm.call(f"scontrol requeue {job.id}"))
    slurm.hasten(job.id)
    job.stop(lambda: slurm.call(f"scancel {job.id}"), "CANCELLED")
    job.finish(job.submit)


@pytest.mark.parametrize(("nodes", "tasks"), [(2, 1), (1, 1)])
def test_a_job_requeues_itself_ahead_of_its_time_limit(work, cluster, nodes, tasks):
    slurm = Slurm(cluster(2))
    # To train all that while would only take the other tests' processors.
    time.sleep(max(0, slurm.began + TIME_LIMIT_PERIOD - 6 - time.monotonic()))
    job = Job(work, slurm, nodes, tasks, "--time=60")
    job.stop(lambda: slurm.call(f"scontrol update JobId={job.id} TimeLimit=2"))
    slurm.call(f"scontrol update JobId={job.id} TimeLimit=60")
    job.finish(lambda: slurm.hasten(job.id))


def test_ranks_are_restarted_within_a_job(work, cluster):
    slurm = Slurm(hosts := cluster(2))
    job = Job(work, slurm, nodes=2, tasks=2)
    work.await_step(40)
    hosts.signal_rank(3, signal.SIGKILL)
    wait_for(lambda: "rank 3 on host1 was killed" in job.said())
    work.await_replay()
    job.stop(lambda: slurm.call(f"scancel {job.id}"), "CANCELLED")
    assert "srun: " not in job.said()
    (work / "console").write_text("")
    job.finish(job.submit)
