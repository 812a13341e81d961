"""Sentence pairs for tests: the golden ones, and files made from them."""

import array
import csv
import itertools
import json
import struct

import lmdb

from harness import GOLDEN_DATA, nonempty
from tokenizer_files import write_json

GOLDEN = GOLDEN_DATA / "mexma"
MODEL = GOLDEN / "model"
with (GOLDEN / "pairs.csv").open(encoding="utf-8", newline="") as golden_file:
    PAIRS = [tuple(row) for row in csv.reader(golden_file)][1:]

# Eight steps make an epoch.
PIPELINE = f"""
run:   {{dir: run, threads: 2, device: cpu}}
data:  {{train: "{GOLDEN}/pairs.csv"}}
model: {{kind: mexma, init: "{MODEL}", head_heads: 2}}
train: {{steps: 8, batch: 6, lr: 1e-3, betas: [0.9, 0.999], clip: 1.2,
        schedule: constant, warmup: 0}}
eval:  {{every: 4, device: cpu}}
log:   {{every: 1}}
"""
TRAJECTORY = ("data.order=sequential", "data.mask_probability=0")


def assert_follows_the_original(work):
    steps = json.loads((GOLDEN / "trajectory.json").read_text())["steps"]
    for name in steps[0].keys() - {"step"}:
        found = work.series(f"train/{name}")
        assert len(found) == len(steps) == 8
        worst = max(abs(found[step["step"]] / step[name] - 1) for step in steps)
        print(name, worst)
        assert worst < 1e-4


def write_pairs(path, pairs, header=("src", "trg"), **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *pairs])


def write_flores(folder, split="dev"):
    """German, and a language that is English in reverse order."""
    german, english = zip(*PAIRS, strict=True)
    (folder / split).mkdir(parents=True)
    for name, lines in (("deu_Latn", german), ("eng_Latn", english), ("rev_Latn", english[::-1])):
        (folder / split / f"{name}.{split}").write_text("\n".join(lines) + "\n", encoding="utf-8")


def describe_store(path):
    with lmdb.open(str(path), readonly=True, lock=False) as store, store.begin() as transaction:
        return json.loads(transaction.get(b"millrace"))


def read_store(path):
    """The two or three sequences of each pair, as docs/formats.md describes them."""
    description, pairs = describe_store(path), []
    count = 3 if "negative_column" in description or "teacher" in description else 2
    with lmdb.open(str(path), readonly=True, lock=False) as store, store.begin() as transaction:
        for index in range(description["count"]):
            record = array.array("i", transaction.get(struct.pack(">Q", index))).tolist()
            pairs.append(tuple(split_ids(record[:count], record[count:])))
    return nonempty(pairs, path)


def split_ids(lengths, ids):
    assert len(ids) == sum(lengths)
    return [
        ids[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)])
    ]


def declare_pooling(folder, width, mode, longest=None, **settings):
    """Adds the files of sentence-transformers. The settings are the model's, such as `prompts`."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules)
        ],
        "1_Pooling/config.json": {"embedding_dimension": width, "pooling_mode": mode},
        "sentence_bert_config.json": {"max_seq_length": longest},
        "config_sentence_transformers.json": settings,
    }
    for name, content in files.items():
        write_json(folder / name, content)


def spell(number):
    """A sentence that the golden tokenizer gives ids of its own."""
    words = ("the", "a", "is", "in", "and", "die", "der", "und", "ist", "ein")
    return " ".join(words[int(digit)] for digit in str(number))
