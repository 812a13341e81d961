"""Models as people save them, and what our own checkpoints keep of them."""

import json
import math
import shutil
import struct

import pytest

from harness import read_npy, read_tensors, write_tensors
from sentence_pairs import MODEL, PAIRS, write_flores, write_pairs
from tokenizer_files import added, write_bytes_tokenizer, write_json, write_words_tokenizer

FROM_MODEL = ("model.init=model", "run.dir=tuned", "train.steps=2")
EMBEDDING = "transformer.wte.weight"


def read_raw(path):
    """Each tensor's shape and bytes."""
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = {n: e for n, e in json.loads(raw[8:start]).items() if "shape" in e}
    return {n: (e["shape"], raw[start:][slice(*e["data_offsets"])]) for n, e in header.items()}


def read_json(path):
    return json.loads(path.read_text())


def copy_final(work):
    shutil.copytree(work / "run/final", work / "model")
    (work / "model/manifest.json").unlink()
    return read_raw(work / "model/model.safetensors")


def test_prefixes_and_either_name_of_a_tied_matrix(work):
    work.run("train.steps=2")
    tensors, path = copy_final(work), work / "model/model.safetensors"
    score = ("model", "--data=data/val.bin")
    expected = work.scores(*score)
    for rename in [
        lambda name: "_orig_mod." + name,
        lambda name: "module._orig_mod." + name,
        lambda name: "model." + name.removeprefix("transformer."),
        lambda name: name.replace(".attn.", "._checkpoint_wrapped_module.attn._orig_mod."),
        lambda name: name.replace(EMBEDDING, "lm_head.weight"),
    ]:
        write_tensors(path, {rename(name): value for name, value in tensors.items()})
        assert work.scores(*score) == expected, rename(EMBEDDING)

    write_tensors(path, {**tensors, "lm_head.weight": tensors[EMBEDDING]})
    work.run(*FROM_MODEL)
    assert "lm_head.weight" not in read_tensors(work / "tuned/final/model.safetensors")
    write_tensors(path, {p + n: value for p in ("ema.", "model.") for n, value in tensors.items()})
    assert f"both ema.{EMBEDDING} and model.{EMBEDDING}" in work.refused("eval", *score)
    flipped = {n: (shape[::-1] if "c_attn" in n else shape, d) for n, (shape, d) in tensors.items()}
    write_tensors(path, flipped)
    assert "its transpose, as nanoGPT saves it" in work.refused("eval", *score)


def test_a_head_that_differs_from_the_embedding_is_scored_trained_and_saved(work):
    work.run("train.steps=2")
    tensors = copy_final(work)
    shape, data = tensors[EMBEDDING]
    write_tensors(
        work / "model/model.safetensors", {**tensors, "lm_head.weight": (shape, bytes(len(data)))}
    )
    # A head of zeros gives every token the same odds.
    uniform = pytest.approx(math.log(shape[0]), abs=1e-6)
    assert work.scores("model", "--data=data/val.bin")["val/loss"] == uniform
    assert "model.tie_embeddings is true" in work.refused(
        "run", "pipeline.yaml", *FROM_MODEL, "model.tie_embeddings=true"
    )
    work.run(*FROM_MODEL)
    assert work.series("train/loss", "tuned")[1] == uniform
    assert read_json(work / "tuned/final/config.json")["tie_word_embeddings"] is False
    assert any(read_tensors(work / "tuned/final/model.safetensors")["lm_head.weight"])


def test_an_untied_model_from_scratch_resumes_exactly(work):
    untied = ("model.tie_embeddings=false", "train.accumulate=2", "train.decay_steps=12")
    work.run(*untied, "run.dir=whole")
    work.run(*untied, "train.steps=5")
    work.run(*untied)
    assert work.weights() == work.weights("whole")
    assert "lm_head.weight" in read_tensors(work / "run/final/model.safetensors")


def test_a_token_past_the_embedding_matters_only_once_a_text_has_it(work):
    write_bytes_tokenizer(work / "bytes")
    raw = ("data.train=text.txt", "data.val=null")
    work.run(*raw, "data.tokenizer=bytes", "train.steps=2")
    copy_final(work)
    expected = work.output("sample", "model", "--prompt=the", "--temperature=1")
    write_bytes_tokenizer(work / "model", [added("<|endoftext|>"), added("[PAD]")])
    assert work.output("sample", "model", "--prompt=the", "--temperature=1") == expected
    work.run(*raw, *FROM_MODEL)
    cause = "the token '[PAD]' has the id 257, and the model's embedding has only 257 rows"
    assert cause in work.refused("sample", "model", "--prompt=[PAD]")
    assert cause in work.refused("eval", "model", "--data=-", feed=b"the mill [PAD]" * 9)


def test_a_model_whose_tokenizer_is_not_supported_still_takes_tokens(work):
    work.run("train.steps=2")
    copy_final(work)
    write_bytes_tokenizer(work / "model", normalizer={"type": "Nmt"})
    shutil.copy(work / "data/val.bin", work / "bare.bin")
    expected = work.scores("run/final", "--data=bare.bin")
    del expected["val/bits_per_byte"]  # Only a tokenizer knows the bytes of a token.
    assert work.scores("model", "--data=bare.bin") == expected
    assert "normalizer 'Nmt' is not supported" in work.refused("sample", "model")


def test_checkpoints_have_the_lengths_the_special_tokens_and_the_chat_template(work):
    config = {"eos_token": "<stop>", "pad_token": "<pad>", "model_max_length": int(1e30), "x": 3}
    write_bytes_tokenizer(work / "bytes", [added("<stop>"), added("<pad>")], config)
    (work / "bytes/chat_template.jinja").write_text("{{ messages }}")
    work.call("prepare", "--tokenizer=bytes", "--out=data", "text.txt")
    work.run("train.steps=2")
    copy_final(work)
    work.run(*FROM_MODEL)
    for final in (work / "run/final", work / "tuned/final"):
        assert (final / "chat_template.jinja").read_text() == "{{ messages }}"
        saved = read_json(final / "tokenizer_config.json")
        assert saved.items() >= {**config, "model_max_length": 19, "unk_token": None}.items()
        assert type(saved["x"]) is int
        ids = {"bos_token_id": 256, "eos_token_id": 256, "pad_token_id": 257}
        assert read_json(final / "generation_config.json").items() >= ids.items()
        assert read_json(final / "config.json")["n_ctx"] == 19


def declare(folder, mode, *modules):
    kinds = ["Transformer", "Pooling", *modules]
    items = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", items)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": mode})


def embed(work, model, *options, text="the mill turns"):
    work.call("embed", model, "-", "--out=x.npy", *options, feed=text.encode())
    return read_npy(work / "x.npy")[0]


def test_each_step_that_an_encoder_declares(work):
    model = shutil.copytree(MODEL, work / "model")
    first, mean = embed(work, "model"), embed(work, "model", "--pooling=mean")
    prompted = embed(work, "model", "--pooling=mean", text="query: the mill turns")
    declare(model, ["mean", "cls"])
    assert embed(work, "model") == pytest.approx(mean + first, abs=1e-6)

    declare(model, "mean", "Dropout", "Dense", "Normalize")
    dense = {
        "out_features": 3,
        "bias": False,
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    write_json(model / "3_Dense/config.json", dense)
    picks = struct.pack("<96f", *(column == row + 5 for row in range(3) for column in range(32)))
    write_tensors(model / "3_Dense/model.safetensors", {"linear.weight": ([3, 32], picks)})
    settings = {
        "truncate_dim": 2,
        "prompts": {"q": "query: ", "none": ""},
        "default_prompt_name": "q",
    }
    write_json(model / "config_sentence_transformers.json", settings)
    for options, pooled in (((), prompted), (("--prompt-name=none",), mean)):
        expected = [value / math.hypot(*pooled[5:8]) for value in pooled[5:7]]
        assert embed(work, "model", *options) == pytest.approx(expected, abs=1e-6)

    refused = ("embed", "model", "text.txt", "--out=y.npy")
    assert "no prompt named 'x'" in work.refused(*refused, "--prompt-name=x")
    declare(model, "mean", "LSTM")
    assert "'sentence_transformers.models.LSTM' is not supported" in work.refused(*refused)


def test_fine_tuning_at_a_rate_of_zero_changes_no_embedding(mexma):
    declare(shutil.copytree(MODEL, mexma / "model"), "mean", "Normalize")
    write_json(mexma / "model/config_sentence_transformers.json", {"truncate_dim": 9})
    write_flores(mexma / "flores")
    said = mexma.run("model.init=model", "train.steps=1", "train.lr=0", "eval.flores=flores").stderr
    assert "pooling" not in said
    assert embed(mexma, "run/final") == embed(mexma, "model")
    base = mexma.scores("model", "--flores=flores")["xsim/average"]
    assert mexma.series("xsim/average") == {0: base, 1: base}


def test_a_plain_encoder_says_which_pooling_it_gets(work):
    model = shutil.copytree(MODEL, work / "model")
    (model / "head.safetensors").unlink()
    for kind, mode, said in (
        ("xlm-roberta", "cls", "the first token"),
        ("bert", "mean", "the mean"),
    ):
        write_json(model / "config.json", read_json(MODEL / "config.json") | {"model_type": kind})
        assert embed(work, "model") == embed(work, "model", f"--pooling={mode}")
        result = work.call("embed", "model", "text.txt", "--out=x.npy")
        assert f"declares no pooling, so it is {said}" in result.stderr


def test_a_new_encoder_has_its_tokenizers_padding_id(mexma):
    write_words_tokenizer(mexma / "words")
    write_pairs(mexma / "in.csv", [("Mill " * (i + 1), "mill " * (i + 1)) for i in range(20)])
    data = ("data.train=in.csv", "data.val=null", "data.tokenizer=words")
    mexma.run(*data, "model.init=null", "model.layers=1", "model.width=16", "train.steps=1")
    config = read_json(mexma / "run/final/config.json")
    assert (config["pad_token_id"], config["max_position_embeddings"]) == (0, 513)


def test_an_encoders_token_past_the_embedding(mexma):
    model = shutil.copytree(MODEL, mexma / "model")
    config = read_json(model / "tokenizer_config.json")
    config["added_tokens_decoder"]["602"] = {"content": "[QRY]"}
    write_json(model / "tokenizer_config.json", config)
    assert embed(mexma, "model") == embed(mexma, MODEL)
    mexma.run("model.init=model", "run.dir=added")
    mexma.run()
    assert mexma.weights("added") == mexma.weights()
    cause = "has the id 602, and the model's embedding has only 602 rows"
    write_pairs(mexma / "in.csv", [("[QRY]", "the"), *PAIRS])
    mexma.call("prepare", "--tokenizer=model", "--out=out", "--val-fraction=0", "in.csv")
    assert cause in mexma.refused("embed", "model", "in.csv", "--field=src", "--out=y.npy")
    assert cause in mexma.refused("eval", "model", "--data=in.csv")
    assert cause in mexma.refused("eval", "model", "--data=out/train.lmdb")
