"""train.embedding_lr, the rate of the input embeddings."""

import pytest

from harness import read_tensors

QUICK = ("run.evaluators=0", "train.steps=3")
GPT_TABLES = {"wte", "wpe"}
MEXMA_TABLES = {"word_embeddings", "position_embeddings", "token_type_embeddings"}


@pytest.mark.parametrize(
    ("family", "settings", "tables"),
    [
        ("work", ("model.tie_embeddings=false",), GPT_TABLES),
        ("work", ("train.optimizer=muon", "train.muon_lr=0"), GPT_TABLES),
        ("mexma", ("train.freeze_steps=2",), MEXMA_TABLES),
        ("mexma", ("train.freeze_steps=3",), set()),
    ],
)
def test_it_moves_the_tables_alone(request, family, settings, tables):
    work = request.getfixturevalue(family)
    work.run(*QUICK, *settings, "train.lr=0", "run.dir=still")
    work.run(*QUICK, *settings, "train.lr=0", "train.embedding_lr=0.01")
    before, after = (read_tensors(work / r / "final/model.safetensors") for r in ("still", "run"))
    assert {name.split(".")[-2] for name in before if before[name] != after[name]} == tables


def test_auto_is_train_lr_also_when_a_resume_changes_that(work):
    flat = (*QUICK, "train.schedule=constant", "train.warmup=0")
    for rate, steps in (("0.01", 3), ("0.02", 6)):
        settings = (*flat, f"train.lr={rate}", f"train.steps={steps}")
        automatic = work.run(*settings)
        explicit = work.run(*settings, f"train.embedding_lr={rate}", "run.dir=explicit")
        assert work.weights() == work.weights("explicit")
    assert "train.embedding_lr" not in automatic.stderr
    assert "warning: train.embedding_lr changes from 0.01 to 0.02" in explicit.stderr


def test_it_resumes_exactly_and_the_model_card_states_it(work):
    settings = (*QUICK, "train.embedding_lr=0.03", "train.decay_steps=6")
    work.run(*settings, "train.steps=6", "run.dir=whole")
    work.run(*settings)
    assert "train.embedding_lr" not in work.run(*settings, "train.steps=6").stderr
    assert work.weights() == work.weights("whole")
    work.call("export", "run/final", "--out", "shared")
    assert "embedding_lr: 0.03" in (work / "shared/README.md").read_text()


def test_lora_refuses_it(chat):
    settings = ("lora.rank=2", "train.embedding_lr=0.01")
    assert "LoRA freezes the embeddings" in chat.run(*settings, status=2).stderr
