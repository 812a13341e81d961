"""The real GPT-2, its tokenizer and its weights in every form, against transformers."""

import random

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness import ROOT, read_tokens, sentences, write_tokens
from hf_gpt2 import loss_of, make_model, windows_of
from sample_text import HUB, sample_lines

GPT2, DISTILLED = "openai-community/gpt2", "distilbert/distilgpt2"


def test_token_ids(work):
    bits = [
        *" \t\n\r\x0b\x0c\x1c\x85\xa0\u180e\u2003\u2028\u200b\u3000",
        "  ",
        "\n\n",
        "'s",
        "'S",
        "'",
        "the",
        "é",
        "9",
        "²",
        "水",
        "🌊",
        "!",
        "<|endoftext|>",
        "<|",
    ]
    text = (
        "\n".join(sample_lines())
        + "".join(random.Random(0).choices(bits, k=300_000))
        + " " * 5000
        + "ab" * 5000
    )
    (work / "in.txt").write_bytes(text.encode())
    expected = AutoTokenizer.from_pretrained(GPT2)(text).input_ids
    halves = snapshot_download(GPT2, allow_patterns=["vocab.json", "merges.txt"]) + "/vocab.json"
    for tokenizer in (GPT2, halves):
        work.call(
            "prepare", "--tokenizer", tokenizer, "--val-fraction=0", "--out=out", "in.txt", env=HUB
        )
        assert read_tokens(work / "out/train.bin") == expected
        assert AutoTokenizer.from_pretrained(work / "out")(text).input_ids == expected


@pytest.mark.parametrize("name", [GPT2, DISTILLED])
def test_loss_and_greedy_tokens(work, name):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    text = " ".join(sample_lines()[:60])
    (work / "in.txt").write_text(text, encoding="utf-8")
    scores = work.scores(name, "--data=in.txt", "--seq-len=128", env=HUB)
    prompt = "The mill by the river"
    with torch.no_grad():
        loss = loss_of(model, torch.tensor(tokenizer(text).input_ids).unfold(0, 129, 128)).item()
        ids = model.generate(
            **tokenizer(prompt, return_tensors="pt"), max_new_tokens=40, do_sample=False
        )[0]
    print(name, scores["val/loss"], loss)
    assert scores["val/loss"] == pytest.approx(loss, abs=1e-4)
    assert (
        work.call("sample", name, "--prompt", prompt, "--tokens=40", env=HUB).stdout
        == tokenizer.decode(ids) + "\n"
    )


def test_the_fine_tuning_recipe(work):
    text = " ".join(sample_lines()) + sentences()
    (work / "input.txt").write_text(text, encoding="utf-8")
    settings = (
        "data.holdout=0",
        "data.order=sequential",
        "train.steps=6",
        "run.evaluators=0",
        "run.device=cpu",
    )
    work.call("run", ROOT / "pipelines/gpt2-finetune.yaml", "run.dir=run", *settings, env=HUB)

    tokenizer = AutoTokenizer.from_pretrained(work / "run/final")
    windows = torch.tensor(tokenizer(text).input_ids).unfold(0, 65, 64)
    model = AutoModelForCausalLM.from_pretrained(GPT2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0, fused=True)
    for step in range(6):
        loss = loss_of(model, windows[4 * step :][:4])
        assert work.series("train/loss")[step + 1] == pytest.approx(loss.item(), abs=1e-3)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    ours, report = AutoModelForCausalLM.from_pretrained(
        work / "run/final", output_loading_info=True
    )
    assert not any(report.values()), report
    with torch.no_grad():
        assert loss_of(ours, windows[-2:]).item() == pytest.approx(
            loss_of(model, windows[-2:]).item(), abs=1e-3
        )


def test_our_download_is_transformers_cache(work):
    work.call(
        "prepare",
        "--tokenizer",
        DISTILLED,
        "--out=out",
        "text.txt",
        env={**HUB, "HF_HUB_CACHE": str(work / "cache")},
    )
    tokenizer = AutoTokenizer.from_pretrained(
        DISTILLED, cache_dir=work / "cache", local_files_only=True
    )
    assert tokenizer("Hello").input_ids == [15496]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_sharded_and_half_precision_weights(work, dtype):
    model = make_model(work, 67).to(dtype)
    model.save_pretrained(work / "sharded", max_shard_size="40KB")
    shards = sorted((work / "sharded").glob("model-*.safetensors"))
    assert len(shards) > 2
    write_tokens(work / "tokens.bin", torch.randint(67, (500,)).tolist())
    shape = (f"model.{key}=auto" for key in ("layers", "heads", "width"))
    work.run(
        "model.init=sharded",
        *shape,
        "data.train=tokens.bin",
        "data.val=tokens.bin",
        "eval.batches=all",
    )
    expected = loss_of(model.double(), windows_of(work / "tokens.bin", 19)).item()
    assert work.series("val/loss")[0] == pytest.approx(expected, rel=1e-5)
    assert AutoModelForCausalLM.from_pretrained(work / "run/final").dtype == torch.float32

    shards[1].write_bytes(shards[1].read_bytes()[:-2])
    assert "cut short" in work.refused("eval", "sharded", "--data=tokens.bin")
    shards[1].unlink()
    assert f"{shards[1].name}: No such file" in work.refused("eval", "sharded", "--data=tokens.bin")


def test_a_model_without_biases_opens(work):
    work.run("model.bias=false")
    model, report = AutoModelForCausalLM.from_pretrained(
        work / "run/final", output_loading_info=True
    )
    assert not any(report.values()), report
    expected = loss_of(model, windows_of(work / "data/val.bin", 19)).item()
    assert work.scores("run/final")["val/loss"] == pytest.approx(expected, rel=1e-5)
