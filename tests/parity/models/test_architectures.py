"""Every architecture against transformers, on a small random model that transformers saved."""

import shutil

import numpy
import pytest
import torch
import transformers

from harness import read_tokens
from sentence_pairs import GOLDEN, MODEL, PAIRS
from tables import ARCHITECTURES

SEQ_LEN, BATCH = 19, 5
STEP = ("model.layers=auto", "model.heads=auto", "model.width=auto", "model.dropout=0")
STEP += ("model.init=start", "train.steps=1", "data.order=sequential", "run.evaluators=0")


def save_random_model(work, model_type, class_name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type,
        num_hidden_layers=3,
        num_attention_heads=2,
        hidden_size=24,
        intermediate_size=37,
        vocab_size=len(transformers.AutoTokenizer.from_pretrained(MODEL)),
        max_position_embeddings=128,
    )
    if hasattr(config, "num_key_value_heads"):
        config.num_key_value_heads, config.pad_token_id = 1, None
    model = getattr(transformers, class_name)(config).eval()
    # Biases of 0 and gains of 1 would hide a tensor that is read under the wrong name.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(work / "start")
    return model


def mean_loss(model, tokens, count):
    windows = torch.tensor(tokens).unfold(0, SEQ_LEN + 1, SEQ_LEN)[:count]
    logits = model(windows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def assert_same_loss(work, model, folder):
    found = work.scores(folder, "--data", "val.bin", "--seq-len", SEQ_LEN)["val/loss"]
    expected = mean_loss(model, read_tokens(work / "val.bin"), None).item()
    assert found == pytest.approx(expected, rel=1e-5)


def assert_same_embeddings(work, model, folder):
    lines = [source for source, _ in PAIRS[:12]]
    (work / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    work.call("embed", folder, "lines.txt", "--out", "x.npy", "--pooling=cls")
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(lines).input_ids
    expected = torch.stack([model(torch.tensor([row])).last_hidden_state[0, 0] for row in ids])
    assert abs(numpy.load(work / "x.npy") - expected.detach().numpy()).max() < 1e-4


def train_a_language_model(work, model):
    for name in ("train.bin", "val.bin"):
        shutil.copy(work / "data" / name, work / name)
    assert_same_loss(work, model, "start")
    work.run(*STEP, "data.train=train.bin", "data.val=null")
    mean_loss(model, read_tokens(work / "train.bin"), BATCH).backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    assert work.series("train/grad_norm")[1] == pytest.approx(norm.item(), rel=1e-4)


def train_an_encoder(work, model):
    for name in ("tokenizer.json", "tokenizer_config.json", "sentencepiece.bpe.model"):
        if (MODEL / name).exists():
            shutil.copy(MODEL / name, work / "start")
    assert_same_embeddings(work, model, "start")
    work.run(*STEP, f"data.train={GOLDEN}/pairs.csv", "data.val=null", "model.head_layers=1")


@pytest.mark.parametrize(("model_type", "class_name"), ARCHITECTURES)
def test_it_computes_the_same_and_its_checkpoint_opens_there(work, model_type, class_name):
    model = save_random_model(work, model_type, class_name)
    writes_text = model.can_generate()
    (train_a_language_model if writes_text else train_an_encoder)(work, model)

    trained, report = type(model).from_pretrained(work / "run/final", output_loading_info=True)
    # transformers adds a pooler, which no embedding here goes through.
    assert not [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    assert not report["unexpected_keys"]
    before, after = (m.get_input_embeddings().weight for m in (model, trained))
    assert 0 < (after - before).abs().max() < 0.01
    (assert_same_loss if writes_text else assert_same_embeddings)(work, trained.eval(), "run/final")
