"""MEXMA on the CUDA back end."""

import re

import pytest

from cuda_harness import emulated, execute
from harness import BUILD
from sentence_pairs import GOLDEN, MODEL, TRAJECTORY, assert_follows_the_original

# A head size that flash attention takes, and every option.
OPTIONS = (
    *(
        "model.init=null",
        f"data.tokenizer={MODEL}",
        "model.width=64",
        "model.heads=2",
        "model.layers=2",
    ),
    *("model.head_layers=1", "model.head_ffn=72", "model.pooler=true", "model.head_dense=1"),
    *("model.dropout=0.1", "model.attention_dropout=0.1", "train.batch=2", "train.accumulate=3"),
    *("train.steps=4", "data.holdout=4", "eval.every=0", "checkpoint.every=2", "log.watch=4"),
)


def test_the_golden_batch(gpu):
    result = execute(BUILD / "tests/unit/test_mexma", env={**gpu(), "MILLRACE_TEST_DEVICE": "cuda"})
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"PASSED  \] [1-9]\d* test", result.stdout + result.stderr)
    assert "on cpu" not in result.stdout
    print(result.stdout)


def test_the_golden_trajectory(mexma, gpu):
    mexma.run(*TRAJECTORY, "run.device=cuda", "run.precision=fp32", "run.evaluators=0", env=gpu())
    assert_follows_the_original(mexma)


@pytest.mark.parametrize(
    ("sm", "precision"), [(80, "bf16"), (80, "fp16"), (90, "bf16"), (90, "tf32")]
)
def test_narrow_types_follow_the_cpu_and_resume_exactly(mexma, gpu, sm, precision):
    settings = (*OPTIONS, "run.device=cuda", "eval.device=cuda", f"run.precision={precision}")
    mexma.run(*OPTIONS, "run.dir=cpu")
    mexma.run(*settings, env=gpu(sm=sm))
    assert mexma.logged("train/skipped") == []
    for key in ("train/loss", "train/src_mlm_loss", "val/loss", "norm/gradients/mlp_head.2.bias"):
        assert mexma.series(key) == pytest.approx(mexma.series(key, "cpu"), rel=2e-2)

    whole = mexma.weights()
    (mexma / "run/checkpoints/step-4").rename(mexma / "elsewhere")
    assert (
        "Resuming after step 2"
        in mexma.run(*settings, "train.recompute=true", env=gpu(sm=sm, seed=2)).stderr
    )
    assert mexma.weights() == whole


def test_eval_scores_alike(work):
    command = (MODEL, "--data", GOLDEN / "pairs.csv", "--device")
    on_card, on_cpu = work.scores(*command, "cuda", env=emulated()), work.scores(*command, "cpu")
    # The others are counts, and this is a margin to six decimals.
    assert abs(on_card.pop("mining/threshold") - on_cpu.pop("mining/threshold")) < 2e-6
    assert on_card == on_cpu
