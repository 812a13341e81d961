"""The sprint recipe, and the files that `millrace init` makes from its method."""

import yaml

from harness import ROOT, sentences

SPRINT = ROOT / "pipelines/shakespeare-sprint.yaml"
SHORT = ("run.device=cpu", "train.steps=20", "eval.batches=2", "eval.tokens=0")


def test_it_resumes_exactly_on_other_threads_and_learns_the_text(work):
    (work / "input.txt").write_text(sentences(), encoding="utf-8")
    work.call("prepare", "--tokenizer=char", "--out=sprint", "input.txt")
    data = ("data.train=sprint/train.bin", "data.val=sprint/val.bin")
    command = ("run", SPRINT, *SHORT, *data, "train.decay_steps=20")
    work.call(*command, "run.dir=whole", "run.threads=1")
    work.call(*command, "run.dir=run", "run.threads=3", "train.steps=7")
    work.call(*command, "run.dir=run", "run.threads=2")
    assert work.weights() == work.weights("whole")
    # Knowing only the character before gives 0.86, and the text's entropy is 0.18.
    assert work.series("val/loss", "whole")[20] < 0.6


def test_init_starts_from_its_method(work):
    work.call("init")
    ours, recipe = (yaml.safe_load(path.read_text()) for path in (work / "llama.yaml", SPRINT))
    for key in ("kind", "qk_norm", "tie_embeddings"):
        assert ours["model"][key] == recipe["model"][key]
    del recipe["train"]["steps"]
    for train in (ours["train"], yaml.safe_load(work.call("init", "gpt", "-").stdout)["train"]):
        assert {key: train[key] for key in recipe["train"]} == recipe["train"]
