"""The whole pipeline on the CUDA back end."""

import json

import pytest
from cuda_harness import HAS_GPU, PRECISIONS, emulated

from harness import ENDLESS, PATIENCE

# A head size that flash attention takes, a length just past its tile, and more micro-batches than
# there are buffers for them.
SMALL = ("model.width=64", "model.heads=2", "model.ffn=104", "data.seq_len=67", "model.dropout=0.1")
SMALL += ("train.batch=1", "train.accumulate=3", "train.steps=10", "train.decay_steps=10")
CUDA = (*SMALL, "run.device=cuda")
ALONE = (*CUDA, "run.evaluators=0")


@pytest.fixture(params=["emulator", "gpu"] if HAS_GPU else ["emulator"])
def card(request):
    return emulated if request.param == "emulator" else lambda **_: {}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_ten_steps_follow_the_cpu_and_resume_exactly(work, card, precision):
    tolerance = 1e-4 if precision == "fp32" else 2e-2
    settings = (
        *CUDA,
        f"run.precision={precision}",
        "eval.device=cuda",
        "eval.tokens=4",
        "eval.every=0",
    )
    work.run(*SMALL, "run.dir=cpu", "eval.tokens=4", "eval.every=0")
    # With a late copy, the update after a checkpoint must wait for it.
    work.run(*settings, "checkpoint.every=4", env=card(thread_delay_ms=1000))
    assert work.series("plan/precision")[0] == precision
    assert work.rows("train/skipped") == []
    for key in ("train/loss", "train/grad_norm", "val/loss"):
        found, expected = work.series(key), work.series(key, "cpu")
        print(precision, key, max(abs(found[step] / expected[step] - 1) for step in expected))
        assert found == pytest.approx(expected, rel=tolerance)
    assert work.series("sample")[10] == work.series("sample", "cpu")[10]

    whole = work.weights()
    (work / "run/checkpoints/step-10").rename(work / "elsewhere")
    result = work.run(*settings, "train.recompute=true", "checkpoint.async=false", env=card(seed=2))
    assert "Resuming after step 8" in result.stderr
    assert work.weights() == whole


def test_fp16_halves_its_scale_until_steps_succeed_and_resumes_with_it(work, card):
    # With three targets in a step, the first scales overflow.
    settings = (
        *ALONE,
        "run.precision=fp16",
        "data.seq_len=1",
        "train.steps=12",
        "checkpoint.every=1",
    )
    work.run(*settings, "run.dir=whole", env=card())
    skipped, scales = (
        work.series("train/skipped", "whole"),
        work.series("train/loss_scale", "whole"),
    )
    assert 1 in skipped
    assert 12 not in skipped
    assert all(
        scale == 65536 / 2 ** sum(s <= step for s in skipped) for step, scale in scales.items()
    )
    progress = json.loads((work / "whole/final/trainer.json").read_text())
    assert (progress["loss_scale"], progress["updates"]) == (scales[12], 12 - len(skipped))
    assert progress["quiet_steps"] == 12 - max(skipped)

    for steps in (1, 7, 12):
        work.run(*settings, f"train.steps={steps}", env=card())
    assert work.weights() == work.weights("whole")
    assert json.loads((work / "run/final/trainer.json").read_text()) == progress


def test_a_stop_logs_and_saves_the_step_in_flight(work, card):
    process = work.start(*ALONE, *ENDLESS, env=card())
    work.await_step(2)
    process.terminate()
    assert process.wait(PATIENCE) == 143
    [step] = work.checkpoints()
    assert list(work.series("train/loss")) == list(range(1, step + 1))
    for folder in ("run", "quiet"):
        work.run(*ALONE, f"train.steps={step + 1}", f"run.dir={folder}", env=card())
    assert work.weights() == work.weights("quiet")


def test_ten_steps_that_are_not_finite_end_the_run_though_read_late(work, card):
    settings = (
        "train.lr=1e30",
        "train.warmup=0",
        "train.steps=50",
        "checkpoint.every=1",
        "data.seq_len=5",
    )
    assert "steps 2 to 11" in work.run(*ALONE, *settings, status=1, env=card()).stderr
    assert work.checkpoints() == [1]


def test_steps_and_checkpoints_neither_allocate_nor_synchronise(work):
    counts = []
    for steps in (2, 6):
        settings = (f"train.steps={steps}", f"run.dir={steps}", "checkpoint.every=2")
        work.run(*ALONE, *settings, env=emulated(counts=work / "counts"))
        counts.append(json.loads((work / "counts.millrace-trainer").read_text()))
    for key in ("allocations", "synchronisations", "pageable_copies"):
        assert counts[0][key] == counts[1][key]
    # Three products for each of 2 x 4 layers and the head, in 4 x 3 more micro-batches.
    assert counts[1]["library_products"] - counts[0]["library_products"] == 3 * 9 * 12


@pytest.mark.parametrize(
    ("fault", "name"), [("break_mma", "flash attention"), ("break_blas", "cuBLASLt")]
)
def test_wrong_fast_kernels_are_replaced_loudly(work, fault, name):
    work.run(*SMALL, "train.steps=2", "run.dir=cpu")
    result = work.run(*ALONE, "train.steps=2", env=emulated(**{fault: 1}))
    assert f"warning: {name} gave wrong results" in result.stderr
    assert work.series("train/grad_norm") == pytest.approx(
        work.series("train/grad_norm", "cpu"), rel=2e-2
    )


def test_the_roles_choose_devices_apart_and_a_checkpoint_moves_between_them(work):
    work.run(
        *SMALL,
        "train.steps=2",
        "eval.device=cuda",
        "eval.tokens=2",
        env=emulated(counts=work / "used"),
    )
    assert [path.name for path in work.path.glob("used.*-[te]*")] == ["used.millrace-evaluator"]
    result = work.run(*CUDA, "train.steps=3", "run.precision=fp16", env=emulated())
    assert "warning: the checkpoint was made with" in result.stderr
    assert work.series("train/loss_scale")[3] == 65536

    scores = [
        work.call("eval", "run/final", "--device", d, env=emulated()) for d in ("cpu", "cuda")
    ]
    on_cpu, on_cuda = (json.loads(score.stdout) for score in scores)
    assert on_cuda == pytest.approx(on_cpu, rel=1e-5)


def test_auto_never_takes_the_emulator(work):
    work.run("run.device=auto", "train.steps=1", env=emulated())
    assert "emulated" not in work.series("plan/device")[0]


def test_refusals(work):
    run = ("run", "pipeline.yaml", *CUDA)
    assert "too large for the GPU's memory" in work.refused(
        *run, "train.batch=2000", env=emulated(megabytes=100)
    )
    assert "no such GPU" in work.refused(*run, "run.device=cuda:1", env=emulated())
    if not HAS_GPU:
        assert "no GPU was found" in work.refused(*run)
