"""The search of `xsim`, `mine` and `score` on the CUDA back end."""

import json

import pytest

from harness import GOLDEN_DATA, nonempty
from sentence_pairs import GOLDEN, MODEL, PAIRS


def test_xsim_gives_lasers_errors(work, gpu):
    files = (GOLDEN_DATA / "xsim/src.npy", GOLDEN_DATA / "xsim/trg.npy")
    assert json.loads(work.output("xsim", *files, "--device=cuda", env=gpu()))["errors"] == 257


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-6), ("bf16", 5e-3)])
def test_scores_follow_the_cpus_in_any_precision(work, gpu, precision, tolerance):
    def score(*options):
        command = ("score", MODEL, GOLDEN / "pairs.csv", "--cache=none", *options)
        rows = work.output(*command, env=gpu()).splitlines()[1:]
        return nonempty([float(row.partition("\t")[0]) for row in rows])

    on_card = score("--device=cuda", f"--precision={precision}")
    assert on_card == pytest.approx(score("--device=cpu"), abs=tolerance)


def test_mining_finds_the_cpus_pairs(work, gpu):
    for name, lines in zip(("de.txt", "en.txt"), zip(*PAIRS, strict=True), strict=True):
        (work / name).write_text("\n".join(lines), encoding="utf-8")

    def mine(*options):
        command = ("mine", MODEL, "de.txt", "en.txt", "--cache=none", *options)
        rows = [row.partition("\t") for row in work.output(*command, env=gpu()).splitlines()[1:]]
        return nonempty({pair: float(score) for score, _, pair in rows})

    on_card = mine("--device=cuda", "--precision=fp32")
    assert on_card == pytest.approx(mine("--device=cpu"), abs=2e-6)
