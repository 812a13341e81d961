"""Failures of NCCL and of a rank's GPU end in a restart that names the rank."""

import re

import pytest

from cuda_harness import emulated
from harness import needs_mpi
from ld_preload import preload

pytestmark = needs_mpi
SETTINGS = ("run.device=cuda", "run.precision=fp32", "run.ranks=2", "run.evaluators=0")
SETTINGS += ("train.batch=2", "train.steps=4", "checkpoint.every=1")
SYSTEM_ERROR, CUDA_ERROR = 2, 1


@pytest.mark.parametrize(
    ("rank", "fault", "words"),
    [
        (0, {"nccl_error": SYSTEM_ERROR}, "failed: .*system error"),
        (1, {"nccl_error": SYSTEM_ERROR}, "failed: .*system error"),
        (1, {"nccl_error": SYSTEM_ERROR, "nccl_hang": 1}, "failed: NCCL cannot connect.*system"),
        (0, {"nccl_error": CUDA_ERROR}, "failed: .*cuda error"),
        ("[01]", {}, r"has waited for \d+ s in a collective"),
    ],
)
def test_a_failed_collective_means_a_restart(work, two_gpus, rank, fault, words):
    planted = {"nccl_hang": 40, "nccl_rank": int(rank != 0), "nccl_once": work / "once", **fault}
    # The start-up check of the emulated kernels must not pass for a hang.
    limit = () if "nccl_error" in fault else ("run.hang_timeout=10",)
    said = work.run(*SETTINGS, *limit, env={**two_gpus, **emulated(**planted)}).stderr
    assert re.search(rf"millrace: rank {rank} on \S+ {words}.*; restarting the ranks", said), said
    assert len(work.rows("fault")) == 1
    assert work.step_of("run/final") == 4


# The first rank's host blocks after some polls of the GPU, as in a launch with the queue full.
BLOCK = """
#define _GNU_SOURCE
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
int nanosleep(const struct timespec *time, struct timespec *left) {
    static int polls;
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (rank && *rank == '0' && gettid() == getpid() && time->tv_nsec == 200000 &&
        access("once", F_OK) == 0 && ++polls == 2000 && unlink("block") == 0)
        for (;;) pause();
    return clock_nanosleep(CLOCK_MONOTONIC, 0, time, left) ? -1 : 0;
}
"""


def test_the_rank_whose_gpu_is_stuck_is_named_and_not_one_that_waits_for_it(work, two_gpus):
    planted = emulated(nccl_hang=40, nccl_rank=1, nccl_once=work / "once", nccl_late=1)
    (work / "block").touch()
    work.run(*SETTINGS, "run.hang_timeout=10", env={**two_gpus, **planted, **preload(work, BLOCK)})
    assert not (work / "block").exists()
    (row,) = work.rows("fault")
    assert re.match(r"rank 1 on \S+ has been stuck on its GPU", row["fault"])


def test_joining_may_take_longer_than_a_collective(work, two_gpus):
    slow = {**two_gpus, **emulated(nccl_joining=19)}
    said = work.run(*SETTINGS, "run.hang_timeout=10", "train.steps=1", env=slow).stderr
    assert "in a collective" not in said
    assert work.step_of("run/final") == 1


def refusal_where_rank_1_has(work, variable, env):
    export = f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export {variable}'
    (work / "each").write_text(f'#!/bin/sh\n{export}\nexec "$@"\n')
    (work / "launch").write_text('#!/bin/sh\nshift 2\nexec mpirun -n 2 sh each "$@"\n')
    (work / "launch").chmod(0o755)
    return work.run(*SETTINGS, "run.launcher=./launch", env=env, status=2).stderr


def test_the_rank_that_lacks_nccl_is_named_with_the_reason(work, two_gpus):
    said = refusal_where_rank_1_has(work, "MILLRACE_NCCL_LIBRARY=nowhere.so", two_gpus)
    assert re.search(r"rank 1 on \S+: .*need NCCL 2.*nowhere.so", said), said


def test_ranks_with_different_versions_of_nccl_are_refused(work, two_gpus):
    said = refusal_where_rank_1_has(work, "MILLRACE_EMULATOR_NCCL=2804", two_gpus)
    assert re.search(r"rank 0 on .*NCCL 2.27.5\), and rank 1 on .*NCCL 2.8.4\)", said)
