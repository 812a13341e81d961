"""Every kind of model under every objective and optimizer that can train it."""

import subprocess

import pytest

from harness import MILLRACE, PATIENCE, nonempty, read_tensors
from sentence_pairs import GOLDEN, MODEL
from tables import choices

# Training and validation data of each format. A run refuses the tokenizer of another.
DATA = [
    ("data.train=data/train.bin", "data.val=data/val.bin"),
    (
        f"data.train={GOLDEN}/pairs.csv",
        "data.val=null",
        "data.holdout=6",
        f"data.tokenizer={MODEL}",
    ),
]
# What only one objective takes. The teacher's width decides its student's.
OWN_SETTINGS = {
    "mexma": ("model.head_layers=1", "model.head_ffn=23"),
    "contrastive": ("loss.widths=[5]", "loss.margin=0.1"),
    "distill": (f"train.teacher={MODEL}", "model.width=32", "model.heads=2"),
}
NOISY = ("model.dropout=0.2", "train.accumulate=2", "train.decay_steps=8")
# Turns off the terms that compare the samples of one micro-batch.
UNSPLIT_TERMS = {"mexma": ("loss.koleo=0",)}


def trainable_models(work, objective):
    def is_accepted(settings):
        process = work.spawn(
            MILLRACE, "run", "pipeline.yaml", "--dry-run", *settings, stdout=subprocess.DEVNULL
        )
        message = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode in (0, 2), message
        return process.returncode == 0

    own = OWN_SETTINGS.get(objective, ())
    candidates = [
        (f"model.kind={kind}", f"train.objective={objective}", "model.width=18", *data, *own)
        for kind in choices("model.kind")
        for data in DATA
    ]
    return nonempty([settings for settings in candidates if is_accepted(settings)], objective)


@pytest.mark.parametrize("optimizer", choices("train.optimizer"))
@pytest.mark.parametrize("objective", choices("train.objective"))
def test_a_resume_on_other_threads_changes_no_bit(work, objective, optimizer):
    for n, model in enumerate(trainable_models(work, objective)):
        shared = (*model, *NOISY, f"train.optimizer={optimizer}")
        whole, resumed = f"whole-{n}", f"resumed-{n}"
        work.run(*shared, "train.steps=8", "run.threads=1", f"run.dir={whole}")
        for leg in (("train.steps=3",), ("train.steps=8", "train.recompute=true")):
            work.run(*shared, *leg, "run.threads=3", f"run.dir={resumed}")

        for file in nonempty(list((work / whole / "final").glob("*.safetensors"))):
            assert file.read_bytes() == (work / resumed / "final" / file.name).read_bytes()
        assert work.series("train/loss", resumed) == work.series("train/loss", whole)
        losses = work.series("val/loss", whole)
        assert losses[8] == work.series("val/loss", resumed)[8] != losses[0]
        assert work.scores(f"{whole}/final")["val/loss"] > 0


@pytest.mark.parametrize("objective", choices("train.objective"))
def test_accumulation_gives_the_losses_and_gradient_of_one_batch(work, objective):
    for n, model in enumerate(trainable_models(work, objective)):
        shared = (*model, "model.dropout=0.2", "train.steps=1", "train.clip=0", "run.evaluators=0")
        shared += UNSPLIT_TERMS.get(objective, ())
        whole, split = f"whole-{n}", f"split-{n}"
        work.run(*shared, "train.batch=12", f"run.dir={whole}")
        work.run(*shared, "train.batch=4", "train.accumulate=3", f"run.dir={split}")

        row = work.rows("train/loss", whole)[0]
        for key in [key for key in row if key.endswith("loss") and key != "train/koleo_loss"]:
            assert work.series(key, split) == pytest.approx(work.series(key, whole), rel=1e-6)
        # After one step, Adam's first moment is a tenth of the gradient. That of a key's bias is
        # only rounding.
        expected, found = (
            read_tensors(work / run / "final/optimizer.safetensors") for run in (whole, split)
        )
        for name in nonempty([n for n in expected if "exp_avg." in n and "key.bias" not in n]):
            size = max(map(abs, expected[name]))
            assert size > 0, name
            assert list(found[name]) == pytest.approx(list(expected[name]), abs=1e-5 * size), name


def test_each_kind_has_an_objective_and_refuses_one_that_cannot_train_it(work):
    kinds = {model[0] for o in choices("train.objective") for model in trainable_models(work, o)}
    assert kinds == {f"model.kind={kind}" for kind in choices("model.kind")}
    message = work.refused("run", "pipeline.yaml", "train.objective=mexma")
    assert "train.objective=mexma cannot train model.kind=gpt" in message


def test_a_resume_may_name_the_objective_that_was_auto(work):
    work.run("train.steps=2", "run.evaluators=0")
    work.run("train.steps=3", "run.evaluators=0", "train.objective=causal_lm")
    assert work.step_of("run/final") == 3
