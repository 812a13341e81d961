"""Two ranks on two emulated GPUs, with the stand-in for NCCL."""

import json
import re

import pytest

from cuda_harness import SMALL, emulated, read_counts
from harness import assert_close_runs, needs_mpi

pytestmark = needs_mpi
COMMON = ("run.device=cuda", "run.evaluators=0", "model.dropout=0.1", "train.eps=1e-5")
COMMON += ("train.batch=2", "train.steps=4", "checkpoint.every=3")


@pytest.mark.parametrize("family", ["work", "mexma"])
def test_two_gpus_match_one_and_resume_exactly(request, family, two_gpus):
    work = request.getfixturevalue(family)
    settings = (*COMMON, "run.precision=fp32")
    work.run(*settings, "train.accumulate=2", "run.dir=one", env=two_gpus)
    counted = {**two_gpus, "MILLRACE_EMULATOR_COUNTS": str(work / "counts")}
    work.run(*settings, "run.ranks=2", env=counted)
    assert_close_runs(work, "run", "one", 1e-5)
    # Four to share the state and four to end each step; the rest went during a backward pass.
    assert read_counts(work)["collectives"] > 4 + 4 * 4

    whole = work.weights()
    (work / "run/checkpoints/step-4").rename(work / "elsewhere")
    assert "Resuming after step 3" in work.run(*settings, "run.ranks=2", env=two_gpus).stderr
    assert work.weights() == whole


def test_an_overflow_in_fp16_is_skipped_by_both(work, two_gpus):
    settings = (*COMMON, "run.precision=fp16", "data.seq_len=1", "train.batch=1", "train.steps=8")
    work.run(*settings, "train.accumulate=2", "run.dir=one", env=two_gpus)
    work.run(*settings, "run.ranks=2", env=two_gpus)
    assert 0 < len(work.series("train/skipped")) < 8
    for key in ("train/skipped", "train/loss_scale"):
        assert work.series(key) == work.series(key, "one")
    assert work.series("train/loss") == pytest.approx(work.series("train/loss", "one"), rel=1e-3)


def test_a_kernel_that_fails_on_one_gpu_is_replaced_on_both(work, two_gpus):
    settings = (*SMALL, *COMMON, "train.accumulate=1", "run.ranks=2")
    work.run(*settings, "run.dir=plain", env={**two_gpus, "MILLRACE_CUDA_PLAIN": "attention"})
    result = work.run(*settings, env={**two_gpus, **emulated(break_mma=1, broken_gpu=1)})
    assert "warning: rank 1 cannot use flash attention, so on every rank" in result.stderr
    assert work.weights() == work.weights("plain")


def test_a_missing_gpu_or_nccl_is_named(work, two_gpus):
    few = {**two_gpus, "MILLRACE_EMULATOR_GPUS": "1"}
    said = work.run(*COMMON, "run.ranks=2", env=few, status=2).stderr
    assert re.search(r"rank 1 on \S+: device cuda:1", said)
    lacking = {**two_gpus, "MILLRACE_NCCL_LIBRARY": "nowhere.so"}
    assert "need NCCL 2" in work.run(*COMMON, "run.ranks=2", env=lacking, status=2).stderr


def test_a_resume_says_that_nccl_has_changed_and_the_user_may_choose_nvls(work, two_gpus):
    # The stand-in fails unless every rank has NCCL_NVLS_ENABLE as its own setting says, or 0.
    settings = (*COMMON, "run.ranks=2")
    work.run(*settings, "train.steps=1", env=two_gpus)
    progress = json.loads((work / "run/final/trainer.json").read_text())
    assert progress["platform"].endswith("cuBLAS 13.0.2, NCCL 2.27.5, 1 node")
    assert "will differ" not in work.run(*settings, "train.steps=2", env=two_gpus).stderr
    other = {**two_gpus, **emulated(nccl=2804, nvls=1), "NCCL_NVLS_ENABLE": "1"}
    assert "NCCL 2.8.4, 1 node) the weights will differ" in work.run(*settings, env=other).stderr


def test_nccls_memory_is_planned_for(work, two_gpus):
    small = {**two_gpus, **emulated(megabytes=1500)}
    work.run(*COMMON, "--dry-run", env=small)
    message = work.refused("run", "pipeline.yaml", *COMMON, "run.ranks=2", env=small)
    assert re.search(r"the GPU's memory: the run needs 1\.[89]\d* GB.*run.device=cpu", message)
