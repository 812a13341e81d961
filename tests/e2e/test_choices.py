"""Multiple choice, and bits per byte."""

import gzip
import json
import math

import pytest

from decoders import QUESTIONS, write_model, write_questions
from harness import read_tokens


def picks(work, *arguments):
    return [*map(json.loads, work.output("eval", *arguments, "--picks").splitlines()[:-1])]


def test_a_run_scores_each_file_as_eval_does(work):
    write_questions(work / "q.jsonl")
    write_questions(work / "two.words.jsonl", QUESTIONS[1:])
    files = "eval.choices=[q.jsonl, two.words.jsonl]"
    result = work.run(files, "train.steps=60", "train.lr=0.02", "eval.every=0", "run.evaluators=3")
    assert "choices/q/accuracy_norm 1.0000" in result.stderr
    named = work.scores("run/final", "--choices=q.jsonl", "--choices", "two.words.jsonl")
    kinds = ("accuracy", "accuracy_norm")
    assert [*named] == [f"choices/{stem}/{kind}" for stem in ("q", "two.words") for kind in kinds]
    for key, value in named.items():
        assert work.series(key).keys() == {0, 60}
        assert work.series(key)[60] == pytest.approx(value) == work.scores("run/final")[key]
    assert "choices/q/accuracy" not in work.scores("run/final", "--data=data/val.bin")


def test_a_likelihood_is_that_of_the_choice_alone_whatever_shares_its_batch(work):
    write_model(work, "m", "qwen3", max_position_embeddings=24)
    many = {"query": "the mill " * 9, "choices": ["turns", "feeds the"] * 60, "gold": 1}
    write_questions(work / "q.jsonl", [*QUESTIONS, many, *QUESTIONS])
    found = picks(work, "m", "--choices=q.jsonl")

    def total_loss(text):
        text = text[-25:]
        (work / "t.txt").write_text(text)
        return work.scores("m", "--data=t.txt", f"--seq-len={len(text) - 1}")["val/loss"] * (
            len(text) - 1
        )

    for question, row in zip([*QUESTIONS[:2], many], [*found[:2], found[3]], strict=True):
        query = question["query"]
        for choice, likelihood in zip(
            question["choices"][:2], row["log_likelihoods"], strict=False
        ):
            whole = f"{query} {choice}"[-25:]
            given = whole[: len(query.rstrip()) - len(f"{query} {choice}")]
            assert likelihood == pytest.approx(total_loss(given) - total_loss(whole), abs=1e-4)
    assert found[3]["log_likelihoods"] == found[3]["log_likelihoods"][:2] * 60
    assert found[3]["pick"] in (0, 1)
    assert [row["log_likelihoods"] for row in found[4:]] == [
        row["log_likelihoods"] for row in found[:3]
    ]


def test_files_as_people_save_them_give_the_same_picks(work):
    write_model(work, "m", "llama")
    write_questions(work / "q.jsonl")
    expected = picks(work, "m", "--choices=q.jsonl")
    lines = "\r\n\r\n".join(
        json.dumps({"id": math.nan, **q}, ensure_ascii=False) for q in QUESTIONS
    )
    for name, content in {
        "q.json": json.dumps(QUESTIONS, indent=2).encode("utf-8-sig"),
        "q.txt": lines.encode("utf-16"),
        "q.jsonl.gz": gzip.compress(lines.encode()),
    }.items():
        (work / name).write_bytes(content)
        assert picks(work, "m", f"--choices={name}") == expected


def test_bad_questions_are_refused_with_their_line_before_training(work):
    write_model(work, "m", "llama")
    for change, cause in [
        ({"gold": 3}, "from 0 to 2"),
        ({"gold": "B"}, "'gold' must be"),
        ({"gold": True}, "'gold' must be"),
        ({"gold": 0.5}, "'gold' must be"),
        ({"query": None}, "'query' is not a string"),
        ({"query": ""}, "the query is empty"),
        ({"choices": ["the"]}, "two or more"),
        ({"choices": ["the", 2]}, "a choice is not a string"),
        ({"choices": ["the", "z"]}, "z"),
        ({"choices": ["the", "the " * 30]}, "context is 100"),
    ]:
        write_questions(work / "q.jsonl", [QUESTIONS[0], {**QUESTIONS[0], **change}])
        assert cause in work.refused("eval", "m", "--choices=q.jsonl").split("q.jsonl:2: ")[1]
    assert "eval.choices: q.jsonl:2" in work.refused("run", "pipeline.yaml", "eval.choices=q.jsonl")

    write_questions(work / "q.jsonl")
    write_questions(work / "data/q.json")
    (work / "none.jsonl").write_text("\n")
    (work / "other.jsonl").write_text('{"question": "the", "choices": ["a", "e"], "gold": 0}')
    for options, cause in [
        (("--choices=q.jsonl", "--choices=data/q.json"), "named 'q' too"),
        (("--choices=none.jsonl",), "holds no questions"),
        (("--choices=other.jsonl",), "has no 'query'"),
        (("--choices=absent.jsonl",), "absent.jsonl"),
        (("--choices=q.jsonl", "--seq-len=5"), "--seq-len is for --data"),
        (("--data=data/val.bin", "--picks"), "--picks needs --choices"),
    ]:
        assert cause in work.refused("eval", "m", *options)


def test_bits_per_byte_count_the_bytes_of_the_targets(work):
    work.run("train.steps=1", "eval.batches=all")
    vocabulary = json.loads((work / "data/tokenizer.json").read_text())["model"]["vocab"]
    sizes = {index: len(token.encode()) for token, index in vocabulary.items()}
    count = work.series("val/tokens")[1]
    size = sum(sizes[token] for token in read_tokens(work / "data/val.bin")[1 : count + 1])
    assert size > count
    bits = work.series("val/loss")[1] * count / math.log(2)
    assert work.series("val/bits_per_byte")[1] == pytest.approx(bits / size)
