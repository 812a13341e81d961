"""The real SmolLM2 against transformers.

MILLRACE_TEST_QUESTIONS may name files of questions, between colons, of which the first 200 are
scored too.
"""

import json
import math
import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from harness import read_tokens
from hf_decoders import log_likelihoods
from hf_gpt2 import loss_of
from sample_text import HUB, sample_lines

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model-written. They try white space, an empty query, other scripts, and choices that begin alike.
QUESTIONS = [
    {"query": "A mill grinds", "choices": ["grain.", "grain into flour.", "the moon."], "gold": 1},
    {"query": "Question: 12 + 30?\nAnswer: ", "choices": ["42", "1230", "41", " 42"], "gold": 0},
    {"query": "", "choices": ["The river flows.", "Flows river the."], "gold": 0},
    {"query": "水車は\u3000", "choices": ["回る。", "café crème"], "gold": 0},
]


@pytest.fixture(scope="module")
def smollm2():
    """The tokenizer is the file's own, since transformers would rebuild it without a step."""
    file = hf_hub_download(SMOLLM2, "tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=file, bos_token="<|im_start|>")
    return AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32), tokenizer


@torch.no_grad()
def test_ids_loss_bits_per_byte_and_greedy_tokens(work, smollm2):
    model, tokenizer = smollm2
    text = " ".join(sample_lines()[:16])
    (work / "in.txt").write_text(text, encoding="utf-8")
    work.call("prepare", f"--tokenizer={SMOLLM2}", "--val-fraction=0", "--out=o", "in.txt", env=HUB)
    ids = tokenizer(text).input_ids
    assert read_tokens(work / "o/train.bin") == ids

    scores = work.scores(SMOLLM2, "--data=in.txt", f"--seq-len={len(ids) - 1}", env=HUB)
    loss = loss_of(model, torch.tensor([ids])).item()
    print("loss", abs(scores["val/loss"] / loss - 1))
    assert scores["val/loss"] == pytest.approx(loss, rel=1e-4)
    size = len(text.encode()) - len(tokenizer.convert_ids_to_tokens(ids[0]))
    bits = scores["val/loss"] * (len(ids) - 1) / math.log(2)
    assert scores["val/bits_per_byte"] == pytest.approx(bits / size)

    prompt = "In 1854 the old mill by the river"
    expected = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=40)[0]
    assert len(expected) == len(tokenizer(prompt).input_ids) + 40
    found = work.output("sample", SMOLLM2, "--prompt", prompt, "--tokens=40", env=HUB)
    assert found == tokenizer.decode(expected) + "\n"


def test_a_reply_ends_at_the_models_end_token(work):
    prompt = "<|im_start|>user\nSay hello.<|im_end|>\n<|im_start|>assistant\n"
    ended = work.output("sample", SMOLLM2, "--prompt", prompt, "--tokens=40", env=HUB)
    endless = work.output(
        "sample", SMOLLM2, "--prompt", prompt, "--tokens=40", "--ignore-eos", env=HUB
    )
    assert len(ended) > len(prompt) + 1
    assert endless.startswith(ended[:-1] + "<|im_end|>")


@pytest.mark.parametrize(
    "file", [None, *filter(None, os.getenv("MILLRACE_TEST_QUESTIONS", "").split(":"))]
)
def test_multiple_choice(work, smollm2, file):
    questions = [*map(json.loads, Path(file).read_text().splitlines()[:200])] if file else QUESTIONS
    (work / "q.jsonl").write_text("".join(json.dumps(question) + "\n" for question in questions))
    lines = work.output("eval", SMOLLM2, "--choices=q.jsonl", "--picks", env=HUB).splitlines()
    *picks, scores = map(json.loads, lines)
    right = torch.zeros(2)
    for question, ours in zip(questions, picks, strict=True):
        theirs = log_likelihoods(*smollm2, question)
        lengths = torch.tensor([len(choice) for choice in question["choices"]])
        expected = torch.stack([theirs.argmax(), (theirs / lengths).argmax()])
        assert ours["log_likelihoods"] == pytest.approx(theirs.tolist(), rel=1e-4)
        assert [ours["pick"], ours["pick_norm"]] == expected.tolist()
        right += (expected == question["gold"]) / len(questions)
    print(scores)
    assert [*scores] == ["choices/q/accuracy", "choices/q/accuracy_norm"]
    assert [*scores.values()] == pytest.approx(right.tolist(), rel=1e-5)
