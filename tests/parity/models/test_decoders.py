"""The Llama family against transformers, on small random models of odd sizes."""

import itertools
import json
import math

import pytest
import torch
import transformers
from safetensors.torch import load_file

from harness import ROOT, read_tokens, sentences, write_tokens
from hf_decoders import FROM_INIT, VOCAB, make_decoder, open_whole
from hf_gpt2 import loss_of, windows_of
from test_gpt2_training import train

SEQ_LEN = 37
TOKENS = ("data.train=tokens.bin", "data.val=tokens.bin", f"data.seq_len={SEQ_LEN}")
TOKENS += ("data.order=sequential", "eval.batches=all", "eval.every=0", "train.steps=10")
ORIGINAL = {"original_max_position_embeddings": 40}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 3.5, **ORIGINAL}


def write_random_tokens(work):
    write_tokens(work / "tokens.bin", (torch.rand(2001) ** 3 * VOCAB).long().tolist())
    return windows_of(work / "tokens.bin", SEQ_LEN)


def our_loss(work, folder):
    return work.scores(folder, "--data=tokens.bin", f"--seq-len={SEQ_LEN}")["val/loss"]


def edit_config(folder, drop=(), **fields):
    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in drop}
    (folder / "config.json").write_text(json.dumps({**config, **fields}))


@pytest.mark.parametrize(
    ("model_type", "options", "ours"),
    [
        ("llama", {"rope_parameters": {**LLAMA3, **ORIGINAL, "rope_theta": 50.0}}, ()),
        (
            "llama",
            {"attention_bias": True, "mlp_bias": True, "pad_token_id": 1, "head_dim": 4},
            ("train.recompute=true",),
        ),
        (
            "qwen2",
            {"tie_word_embeddings": True, "rope_parameters": {**YARN, "rope_theta": 1e3}},
            (),
        ),
        ("qwen3", {"hidden_size": 41, "head_dim": 22}, ("train.batch=3", "train.accumulate=2")),
        ("qwen3", {"attention_bias": True, "num_key_value_heads": 6}, ("train.recompute=true",)),
        ("smollm3", {"no_rope_layer_interval": 2, "pad_token_id": 0}, ()),
        ("mistral", {"sliding_window": SEQ_LEN, "num_key_value_heads": 1}, ()),
    ],
)
def test_ten_steps(work, model_type, options, ours):
    model = make_decoder(work / "init", model_type, **options).double()
    windows = write_random_tokens(work)
    work.run(*FROM_INIT, *TOKENS, "train.batch=6", *ours)
    expected = zip(*train(model, windows, 6, 1.0, "cosine"), strict=True)
    for key, values in zip(("train/loss", "train/grad_norm", "train/lr"), expected, strict=True):
        found = list(work.series(key).values())
        print(key, max(abs(a / b - 1) for a, b in zip(found, values, strict=True)))
        assert found == pytest.approx(values, rel=1e-4)

    trained = open_whole(work / "run/final")
    assert type(trained) is type(model)
    for theirs in (model, trained):
        assert work.series("val/loss")[10] == pytest.approx(loss_of(theirs, windows).item(), 1e-5)
    before, after = (m.get_input_embeddings().weight for m in (model, trained))
    assert (after - before).abs().max() < 1e-4


def test_the_sprint_recipe_gives_a_stock_qwen3_and_its_tokenizer(work):
    text = sentences(100)
    (work / "input.txt").write_text(text, encoding="utf-8")
    data = ("data.train=input.txt", "data.val=input.txt", "eval.tokens=0", "run.device=cpu")
    recipe = ROOT / "pipelines/shakespeare-sprint.yaml"
    work.call("run", recipe, *data, "run.dir=run", "train.steps=30")
    model = open_whole(work / "run/final")
    assert type(model) is transformers.Qwen3ForCausalLM
    ids = transformers.AutoTokenizer.from_pretrained(work / "run/final")(text).input_ids
    expected = loss_of(model, torch.tensor(ids).unfold(0, 65, 64)).item()
    assert work.series("val/loss")[30] == pytest.approx(expected, rel=1e-5)


def test_muon_takes_each_projection_as_a_matrix_of_its_own(work, monkeypatch):
    # PyTorch iterates in bfloat16 whatever it is given, which would hide small errors.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    model = make_decoder(work / "init", "qwen3").double()
    windows = write_random_tokens(work)
    plain = ("train.schedule=constant", "train.warmup=0", "train.weight_decay=0", "train.clip=0")
    work.run(*FROM_INIT, *TOKENS, *plain, "train.optimizer=muon", "train.muon_lr=0.01")
    rest = dict(model.named_parameters())
    matrices = [rest.pop(name) for name in list(rest) if name.endswith("proj.weight")]
    optimizers = [
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0),
        torch.optim.AdamW(rest.values(), lr=3e-3, betas=(0.9, 0.99), weight_decay=0),
    ]
    for step in range(10):
        model.zero_grad()
        loss = loss_of(model, windows[5 * step : 5 * step + 5])
        loss.backward()
        assert work.series("train/loss")[step + 1] == pytest.approx(loss.item(), rel=1e-4)
        for optimizer in optimizers:
            optimizer.step()


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"rope_theta": 300, "rope_scaling": None},
        {"rope_theta": 300, "rope_scaling": {"type": "linear", "factor": 2.5}},
        {"rope_theta": 300, "rope_scaling": {**LLAMA3, **ORIGINAL}},
        {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 77.0}},
        {"rope_scaling": {"type": "yarn", "factor": 2.0}},
        {"rope_scaling": {**YARN, "beta_fast": 4, "beta_slow": 0.1, "truncate": False}},
        {"rope_scaling": {**YARN, "attention_factor": 0.8}},
        {"rope_scaling": {**YARN, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ],
)
def test_each_spelling_of_rope_is_read_and_then_written_for_both_versions(work, fields):
    make_decoder(work / "init", "llama")
    edit_config(work / "init", drop=["rope_parameters"], **fields)
    windows = write_random_tokens(work)
    expected = loss_of(open_whole(work / "init"), windows).item()
    assert our_loss(work, "init") == pytest.approx(expected, rel=2e-6)
    work.call("export", "init", "--out=out")
    assert loss_of(open_whole(work / "out"), windows).item() == expected
    written = json.loads((work / "out/config.json").read_text())
    assert "rope_parameters" not in written
    assert written["rope_theta"] == open_whole(work / "init").config.rope_parameters["rope_theta"]


def test_shards_in_bf16_are_read_and_an_export_rounds_as_torch_does(work):
    model = make_decoder(work / "init", "qwen2")
    windows = write_random_tokens(work)
    work.call("export", "init", "--out=out", "--dtype=bf16")
    model.bfloat16().save_pretrained(work / "shards", max_shard_size="20KB")
    assert len(list((work / "shards").glob("*.safetensors"))) > 2
    ours = load_file(work / "out/model.safetensors")
    assert ours.keys() == model.state_dict().keys()
    assert all(torch.equal(ours[name], value) for name, value in model.state_dict().items())
    assert open_whole(work / "out").dtype == torch.bfloat16
    expected = loss_of(open_whole(work / "shards").float(), windows).item()
    assert our_loss(work, "shards") == our_loss(work, "out") == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    ("settings", "model_type"),
    [
        (("model.kv_heads=1", "model.head_size=6", "model.rope_theta=500"), "llama"),
        (("model.bias=true", "model.tie_embeddings=false", "model.width=24"), "llama"),
        (("model.qk_norm=true", "model.head_size=14", "model.dropout=0.1"), "qwen3"),
        (
            ("model.preset=qwen2.5-0.5b", "model.kv_heads=3", "model.ffn=19", "model.width=24"),
            "llama",
        ),
    ],
)
def test_a_new_model_opens_as_a_stock_one_and_writes_the_same_text(work, settings, model_type):
    work.run("model.kind=llama", *settings, "train.steps=40", "train.lr=0.02", "eval.batches=all")
    model = open_whole(work / "run/final").eval()
    assert model.config.model_type == model_type
    windows = torch.tensor(read_tokens(work / "data/val.bin")).unfold(0, 20, 19)
    assert work.series("val/loss")[40] == pytest.approx(loss_of(model, windows).item(), rel=1e-5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(work / "run/final")
    prompt = tokenizer("the ", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(prompt, max_new_tokens=15, do_sample=False)[0])
    assert work.output("sample", "run/final", "--prompt=the ", "--tokens=15") == expected + "\n"


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [("smollm2-135m", 134_515_008), ("qwen2.5-0.5b", 494_032_768), ("qwen3-0.6b", 596_049_920)],
)
def test_a_preset_has_the_published_number_of_parameters(work, preset, parameters):
    write_random_tokens(work)
    (work / "p.yaml").write_text(f"model: {{preset: {preset}}}\ndata: {{train: tokens.bin}}\n")
    result = work.call("run", "p.yaml", "--dry-run", "train.batch=1", "run.evaluators=0")
    assert f"{parameters:,}" in result.stdout + result.stderr


@pytest.mark.parametrize("model_type", ["qwen3", "gpt2"])
def test_masked_documents_train_as_separate_sequences(work, model_type):
    quiet = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    model = make_decoder(work / "init", model_type, **quiet).double()
    windows = write_random_tokens(work)
    work.run(*FROM_INIT, *TOKENS, "data.mask_documents=true", "data.document_token=1")

    def loss(some):
        total = 0
        for window in some:
            starts = [0, *(1 + (window[1:-1] == 1).nonzero()[:, 0]).tolist(), SEQ_LEN]
            for first, end in itertools.pairwise(starts):
                total += (end - first) * loss_of(model, window[None, first : end + 1])
        return total / some[:, 1:].numel()

    with torch.no_grad():
        assert work.series("val/loss")[0] == pytest.approx(loss(windows).item(), rel=1e-5)
        assert abs(loss(windows) - loss_of(model, windows)) > 1e-3
    loss(windows[:5]).backward()
    norm = math.hypot(*(parameter.grad.norm() for parameter in model.parameters()))
    assert work.series("train/grad_norm")[1] == pytest.approx(norm, rel=1e-4)
