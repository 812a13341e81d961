"""Contrastive training and distillation on the CUDA back end."""

import json
import math
import shutil
import struct

import pytest

from harness import assert_close_runs, needs_mpi
from sentence_pairs import MODEL, PAIRS, declare_pooling, write_pairs
from tokenizer_files import write_json

PIPELINE = """
run:   {dir: run, threads: 2, device: cpu}
data:  {train: pairs.csv, holdout: 5}
model: {init: base, dropout: 0.1}
train: {steps: 3, batch: 3, accumulate: 2, lr: 1e-3, eps: 1e-5, schedule: constant, warmup: 0}
eval:  {every: 0}
log:   {every: 1}
"""
CONTRASTIVE = ("train.objective=contrastive", "data.negative_column=negative")
CONTRASTIVE += ("loss.margin=0.1", "loss.widths=[5, 16]")
DISTILL = ("train.objective=distill",)


def on_card(precision):
    return ("run.device=cuda", "eval.device=cuda", f"run.precision={precision}")


def add_head(folder):
    """A dense layer from 32 values to 24 with tanh, and then unit length."""
    modules = json.loads((folder / "modules.json").read_text())
    for i, kind in enumerate(("Dense", "Normalize"), len(modules)):
        module = f"sentence_transformers.models.{kind}"
        modules.append({"idx": i, "name": str(i), "path": f"{i}_{kind}", "type": module})
    write_json(folder / "modules.json", modules)
    dense = {"in_features": 32, "out_features": 24, "bias": False}
    tanh = "torch.nn.modules.activation.Tanh"
    write_json(folder / "2_Dense/config.json", {**dense, "activation_function": tanh})
    weight = struct.pack("<768f", *(math.sin(i * i) / 4 for i in range(768)))
    entry = {"dtype": "F32", "shape": [24, 32], "data_offsets": [0, len(weight)]}
    header = json.dumps({"linear.weight": entry}).encode()
    content = struct.pack("<Q", len(header)) + header + weight
    (folder / "2_Dense/model.safetensors").write_bytes(content)


@pytest.fixture
def encoder(work):
    """The golden encoder with mean pooling and a head. Some pairs have no hard negative."""
    (work / "pipeline.yaml").write_text(PIPELINE)
    base = shutil.copytree(MODEL, work / "base", ignore=shutil.ignore_patterns("head.*"))
    declare_pooling(base, 32, "mean")
    add_head(base)
    rows = [(*pair, PAIRS[i - 1][1] if i % 3 else "") for i, pair in enumerate(PAIRS)]
    write_pairs(work / "pairs.csv", rows, header=("src", "trg", "negative"))
    return work


@pytest.mark.parametrize("objective", [CONTRASTIVE, DISTILL], ids=["contrastive", "distill"])
def test_steps_follow_the_cpu(encoder, gpu, objective):
    encoder.run(*objective, "run.dir=cpu")
    encoder.run(*objective, *on_card("fp32"), env=gpu())
    assert_close_runs(encoder, "run", "cpu", 1e-5)
    assert encoder.series("val/loss") == pytest.approx(encoder.series("val/loss", "cpu"), rel=1e-4)

    encoder.run(*objective, *on_card("bf16"), "run.dir=bf16", env=gpu())
    assert encoder.logged("train/skipped", "bf16") == []
    for key in ("train/loss", "train/grad_norm", "val/loss"):
        assert encoder.series(key, "bf16") == pytest.approx(encoder.series(key, "cpu"), rel=2e-2)


@needs_mpi
def test_negatives_come_from_both_gpus(encoder, two_gpus):
    settings = (*CONTRASTIVE, "run.evaluators=0")
    encoder.run(*settings, "train.accumulate=4", "run.dir=cpu")
    encoder.run(*settings, *on_card("fp32"), "run.ranks=2", env=two_gpus)
    assert_close_runs(encoder, "run", "cpu", 1e-5)
