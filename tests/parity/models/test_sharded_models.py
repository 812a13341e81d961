"""Sharded weights, as transformers and sentence-transformers read and divide them."""

import json

import numpy
import pytest
import torch
from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModelForCausalLM

from harness import read_tokens
from sentence_pairs import MODEL, PAIRS

SIZE = 9000
SHARDED = f"checkpoint.max_shard_size={SIZE}"


def logits_of(work, folder):
    model, report = AutoModelForCausalLM.from_pretrained(work / folder, output_loading_info=True)
    assert not any(report.values())
    return model(torch.tensor([read_tokens(work / "data/val.bin")[:19]])).logits


@pytest.mark.parametrize(
    "shape", [(), ("model.kind=llama", "model.width=24", "model.tie_embeddings=false")]
)
def test_a_sharded_language_model_has_the_same_logits_there(work, shape):
    work.run(*shape, "run.evaluators=0", "run.dir=whole")
    work.run(*shape, "run.evaluators=0", SHARDED)
    assert torch.equal(logits_of(work, "run/final"), logits_of(work, "whole/final"))

    ours = json.loads((work / "run/final/model.safetensors.index.json").read_text())
    whole = load_file(work / "whole/final/model.safetensors")
    in_order = {name: whole[name].clone() for name in ours["weight_map"]}
    theirs = split_torch_state_dict_into_shards(in_order, max_shard_size=SIZE)
    assert theirs.is_sharded
    assert ours["weight_map"] == theirs.tensor_to_filename
    assert ours["metadata"]["total_size"] == theirs.metadata["total_size"]

    work.call("export", "run/final", "--dtype=bf16", "--out=one")
    work.call("export", "run/final", "--dtype=bf16", "--out=many", f"--max-shard-size={SIZE}")
    assert not (work / "many/model.safetensors").exists()
    assert torch.equal(logits_of(work, "many"), logits_of(work, "one"))


def test_a_sharded_encoder_embeds_the_same_in_sentence_transformers(mexma):
    torch.manual_seed(0)
    parts = [modules.Transformer(str(MODEL)), modules.Pooling(32), modules.Dense(32, 100)]
    SentenceTransformer(modules=parts, device="cpu").save(str(mexma / "base"))
    settings = ("model.kind=auto", "model.head_heads=auto", "train.objective=contrastive")
    mexma.run(*settings, "model.init=base", "train.steps=2", SHARDED)
    assert not (mexma / "run/final/model.safetensors").exists()
    lines = [source for source, _ in PAIRS[:12]]
    (mexma / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    mexma.call("embed", "run/final", "lines.txt", "--out=x.npy")
    theirs = SentenceTransformer(str(mexma / "run/final"), device="cpu").encode(lines)
    assert abs(theirs - numpy.load(mexma / "x.npy")).max() < 1e-5
