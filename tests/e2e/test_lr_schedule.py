"""A schedule ends where the run ends, and never idles at a rate of 0."""

import math
import shutil

import pytest
import yaml

from harness import COMPAT_DATA

TO_ZERO = ("train.min_lr=0", "run.evaluators=0")


def cosine(step, steps, low=0.0, peak=3e-3, warmup=3):
    return low + (peak - low) * (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2


def assert_rates(work, first, steps, **shape):
    rates = work.series("train/lr")
    assert max(rates) == steps
    for step in range(first, steps + 1):
        assert rates[step] == pytest.approx(cosine(step, steps, **shape), rel=1e-9)


def test_an_extended_run_follows_its_new_end_and_prints_the_rate(work):
    work.run(*TO_ZERO)
    said = work.run(*TO_ZERO, "train.steps=30").stderr
    assert f"at a learning rate of {cosine(13, 30):.3g}" in said
    assert_rates(work, 13, 30)
    assert "train.steps changes from 12 to 30" in work.series("plan/changes")[12]


@pytest.mark.parametrize("how", ["override", "edit", "copy", "checkpoint"])
def test_so_does_its_own_resolved_pipeline(work, how):
    work.run(*TO_ZERO)
    own = work / "run/pipeline.yaml"
    assert yaml.safe_load(own.read_text())["train"]["decay_steps"] == 12
    if how == "edit":
        own.write_text(own.read_text().replace("  steps: 12", "  steps: 30"))
    shutil.copy(own, work / "mine.yaml")
    file = {"copy": "mine.yaml", "checkpoint": "run/final/pipeline.yaml"}.get(how, own)
    work.call("run", file, *["train.steps=30"] * (how != "edit"))
    assert_rates(work, 13, 30)


def test_a_floor_that_was_derived_follows_the_peak(work):
    work.run("run.evaluators=0")
    work.call("run", "run/pipeline.yaml", "train.steps=20", "train.lr=1e-5")
    assert_rates(work, 13, 20, low=1e-6, peak=1e-5)


def test_another_batch_moves_the_end_of_the_epochs_and_of_the_schedule(work):
    (work / "short.txt").write_text((work / "text.txt").read_text()[: 60 * 19 + 1])
    shared = (*TO_ZERO, "data.train=short.txt", "train.epochs=1")
    work.run(*shared)
    work.run(*shared, "checkpoint.resume=step-10", "train.batch=1")
    assert_rates(work, 11, 20)


def test_a_span_that_the_user_set_is_kept(work):
    work.run("train.decay_steps=12")
    work.call("run", "run/pipeline.yaml", "train.steps=15")
    assert list(work.series("train/lr").values())[12:] == pytest.approx([3e-4] * 3)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        (["train.min_lr=0", "train.decay_steps=10"], "train.decay_steps"),
        (["train.min_lr=0", "train.decay_steps=10", "train.schedule=wsd"], "train.decay_steps"),
        (["train.schedule=step", "train.step_size=2", "train.gamma=0"], "train.gamma"),
        (["train.schedule=exponential", "train.gamma=0.5", "train.steps=999"], "train.gamma"),
        (["train.warmup_kind=constant", "train.warmup_start=0"], "train.warmup_start"),
    ],
)
def test_more_than_one_step_at_a_rate_of_0_is_refused(work, settings, remedy):
    said = work.refused("run", "pipeline.yaml", *settings)
    assert "a learning rate of 0" in said
    assert remedy in said


@pytest.mark.parametrize(
    "settings",
    [["train.decay_steps=11"], ["train.warmup_start=0"], ["train.lr=0"], ["train.steps=1e10"]],
)
def test_one_such_step_or_a_peak_of_0_is_not(work, settings):
    work.run(*TO_ZERO, *settings, "--dry-run")


def test_the_resolved_pipeline_of_an_earlier_release_follows_too(work):
    released = COMPAT_DATA / "text-run"
    shutil.copytree(released, work.path, symlinks=True, dirs_exist_ok=True)
    work.call("run", "run/pipeline.yaml", "train.steps=9", "train.schedule=cosine")
    assert_rates(work, 7, 9, low=0.03, peak=0.3, warmup=0)


def test_top_k_samples_at_a_temperature_of_1(work):
    work.run("eval.top_k=5")
    work.run("eval.top_k=5", "eval.temperature=1", "run.dir=explicit")
    work.run("run.dir=greedy")
    assert work.series("sample") == work.series("sample", "explicit")
    assert work.series("sample") != work.series("sample", "greedy")
    assert "greedy" in work.refused("run", "pipeline.yaml", "eval.top_k=5", "eval.temperature=0")
