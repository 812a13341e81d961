"""What earlier releases stored. Never make these folders again with a later build."""

import os
import shutil

import pytest

from harness import ROOT, read_tensors


def test_a_run_on_text_goes_on_as_its_own_release_did(work):
    """From commit e27782c, which read a .jsonl as plain text. It reached step-8.safetensors."""
    shutil.copytree(ROOT / "tests/released/text-run", work.path, symlinks=True, dirs_exist_ok=True)
    baseline = {"MILLRACE_CPU_ISA": "baseline"}
    assert "Resuming after step 6" in work.run("train.steps=7", env=baseline).stderr
    work.run("train.steps=8", env=baseline)
    found, expected = (
        read_tensors(work / name) for name in ("run/final/model.safetensors", "step-8.safetensors")
    )
    assert found.keys() == expected.keys()
    assert all(list(found[name]) == pytest.approx(list(expected[name]), abs=1e-5) for name in found)
    assert list(work.series("train/loss")) == list(range(1, 9))
    scores = work.series("val/loss")
    assert os.readlink(work / "run/best").endswith(f"-{min(scores, key=scores.get)}")
    assert not list((work / "run/checkpoints").glob("*/keep"))
