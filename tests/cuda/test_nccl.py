"""Ranks on emulated GPUs, with the stand-in for NCCL."""

import json
import math
import re
import shutil

import pytest

from cuda_harness import SMALL, emulated, read_counts
from harness import assert_close_metrics, assert_close_runs, needs_mpi, nonempty, read_tensors

pytestmark = needs_mpi
COMMON = ("run.device=cuda", "run.evaluators=0", "model.dropout=0.1", "train.eps=1e-5")
COMMON += ("train.batch=2", "train.steps=4", "checkpoint.every=3")
# The clipping makes every bit of the norm count.
SHARDING = (*COMMON, "train.clip=0.1")
MUON = "train.optimizer=muon"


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


def tensor_files(folder):
    return nonempty({path.name: path.read_bytes() for path in folder.glob("*.safetensors")})


def measures(work, run):
    kinds = ("train/loss", "train/grad_norm", "norm/", "histogram/")
    return {(r["step"], k): r[k] for r in work.rows(run=run) for k in r if k.startswith(kinds)}


@pytest.mark.parametrize(
    ("family", "ranks", "precision", "settings"),
    [
        ("work", 2, "bf16", ("train.accumulate=2", "log.watch=2")),
        ("work", 3, "bf16", ("checkpoint.async=false",)),
        ("work", 4, "bf16", ()),
        ("work", 2, "bf16", (MUON,)),
        ("work", 3, "bf16", (MUON, "log.watch=2")),
        ("work", 4, "bf16", (MUON, "model.bias=false")),
        ("work", 3, "fp32", (MUON,)),
        ("work", 2, "fp16", ()),
        ("chat", 3, "bf16", ("lora.rank=3", "lora.dropout=0.1")),
        ("mexma", 3, "bf16", ("train.freeze_steps=2",)),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else None,
)
def test_sharding_changes_no_bit(request, four_gpus, family, ranks, precision, settings):
    work = request.getfixturevalue(family)
    settings = (*SHARDING, *settings, f"run.ranks={ranks}", f"run.precision={precision}")
    work.run(*settings, "train.shard_optimizer=true", env=four_gpus)
    work.run(*settings, "train.shard_optimizer=false", "run.dir=plain", env=four_gpus)
    for folder in ("final", "checkpoints/step-3"):
        assert tensor_files(work / "run" / folder) == tensor_files(work / "plain" / folder)
    assert measures(work, "run") == measures(work, "plain")
    assert len(work.series("train/grad_norm")) == 4


def error_of_last_update(work, run, reference):
    """Relative to the update, since lost moments or master weights hardly move the weights."""

    def weights(folder):
        tensors = read_tensors(work / folder / "model.safetensors")
        return [value for name in sorted(tensors) for value in tensors[name]]

    expected, before = weights(f"{reference}/final"), weights(f"{reference}/checkpoints/step-3")
    return math.dist(weights(f"{run}/final"), expected) / math.dist(before, expected)


@pytest.mark.parametrize(("optimizer", "ranks"), [("adamw", 2), ("muon", 4)])
def test_a_sharded_checkpoint_resumes_on_any_number_of_ranks(work, four_gpus, optimizer, ranks):
    def run(folder, count):
        split = (f"run.ranks={count}", f"train.accumulate={12 // count}", "train.batch=1")
        settings = (*SHARDING, *split, "run.precision=bf16", f"train.optimizer={optimizer}")
        return work.run(*settings, f"run.dir={folder}", env=four_gpus)

    run("whole", ranks)
    for count in (ranks, 1, 3):
        shutil.copytree(work / "whole", work / f"on-{count}", symlinks=True)
        shutil.rmtree(work / f"on-{count}/checkpoints/step-4")
        assert "Resuming after step 3" in run(f"on-{count}", count).stderr
        # One rank embeds from the float32 tables, and several from their bf16 copies.
        assert_close_metrics(work, f"on-{count}", "whole", 2**-8 if count == 1 else 1e-5)
        assert error_of_last_update(work, f"on-{count}", "whole") < (0.1 if count == 1 else 1e-5)
    assert tensor_files(work / f"on-{ranks}/final") == tensor_files(work / "whole/final")


def test_sharding_changes_no_bit_across_hosts(work, cluster, four_gpus):
    hosts = cluster(3)
    # Hosts have a /tmp each, and the stand-in's files must be shared.
    env = {**four_gpus, **emulated(nccl_folder=work.path)}
    settings = (*SHARDING, "run.precision=bf16", MUON)
    hosts[0].run(*settings, *hosts.ranks(3), env=env)
    work.run(*settings, "run.ranks=3", "train.shard_optimizer=false", "run.dir=plain", env=env)
    assert tensor_files(work / "run/final") == tensor_files(work / "plain/final")
    assert json.loads((work / "run/final/trainer.json").read_text())["platform"].endswith("3 nodes")


def test_an_error_of_nccl_after_a_checkpoint_changes_no_bit(work, four_gpus):
    settings = (*SHARDING, "run.ranks=3", "run.precision=bf16", "checkpoint.async=false")
    work.run(*settings, "run.dir=whole", env={**four_gpus, **emulated(counts=work / "counts")})
    # Between the checkpoints after steps 3 and 4.
    late = read_counts(work)["collectives"] * 7 // 8
    planted = emulated(nccl_hang=late, nccl_rank=2, nccl_error=2, nccl_once=work / "once")
    said = work.run(*settings, env={**four_gpus, **planted}).stderr
    assert re.search(r"rank 2 on .*the link is down.*restarting(.|\n)*Resuming after step 3", said)
    assert tensor_files(work / "run/final") == tensor_files(work / "whole/final")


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
