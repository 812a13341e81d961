"""Each schedule and warm-up against its counterpart, at every step."""

import pytest
import torch
import transformers
from torch.optim import lr_scheduler

STEPS, WARMUP, LR, MIN_LR = 50, 10, 3e-3, 2e-4
SPAN = STEPS - WARMUP

SCHEDULES = {
    "cosine": ((), lambda o: lr_scheduler.CosineAnnealingLR(o, SPAN, MIN_LR)),
    "linear": ((), lambda o: lr_scheduler.LinearLR(o, 1, MIN_LR / LR, SPAN)),
    "step": (("train.step_size=7", "train.gamma=0.5"), lambda o: lr_scheduler.StepLR(o, 7, 0.5)),
    "multistep": (
        ("train.milestones=[5, 30, 12]",),
        lambda o: lr_scheduler.MultiStepLR(o, [5, 12, 30]),
    ),
    "exponential": (("train.gamma=0.9",), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
    "constant": ((), lambda o: lr_scheduler.ConstantLR(o, 1)),
}
WARMUPS = {
    "linear": (
        ("train.warmup_share=0.2", "train.warmup_start=0.1"),
        lambda o: lr_scheduler.LinearLR(o, 0.1, total_iters=WARMUP),
    ),
    "constant": (
        (f"train.warmup={WARMUP}",),
        lambda o: lr_scheduler.ConstantLR(o, total_iters=WARMUP),
    ),
}


def assert_rates(work, settings, make):
    work.run(f"train.steps={STEPS}", f"train.min_lr={MIN_LR}", "run.evaluators=0", *settings)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=LR)
    scheduler, expected = make(optimizer), []
    for _ in range(STEPS):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert list(work.series("train/lr").values()) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("warmup", WARMUPS)
@pytest.mark.parametrize("name", SCHEDULES)
def test_as_in_pytorch(work, name, warmup):
    (first_keys, first), (keys, then) = WARMUPS[warmup], SCHEDULES[name]
    settings = (f"train.schedule={name}", f"train.warmup_kind={warmup}", *first_keys, *keys)
    assert_rates(
        work, settings, lambda o: lr_scheduler.SequentialLR(o, [first(o), then(o)], [WARMUP])
    )


def test_warm_up_stable_decay_as_in_transformers(work):
    settings = (
        "train.schedule=wsd",
        f"train.warmup={WARMUP}",
        f"train.warmup_start={MIN_LR / LR}",
        "train.decay_share=0.3",
    )
    options = {"num_training_steps": STEPS, "decay_type": "linear", "min_lr_ratio": MIN_LR / LR}
    assert_rates(work, settings, lambda o: transformers.get_wsd_schedule(o, WARMUP, 15, **options))


def test_an_exponential_with_no_factor_reaches_min_lr(work):
    gamma = (MIN_LR / LR) ** (1 / STEPS)
    assert_rates(
        work,
        ("train.schedule=exponential", "train.warmup=0"),
        lambda o: lr_scheduler.ExponentialLR(o, gamma),
    )
