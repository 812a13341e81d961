"""`millrace report`, and what the page and the plot hold. tests/sinks has them in a browser."""

import itertools
import random
from xml.etree import ElementTree

import pytest

from harness import wait_for
from sinks.rig import reported, rig_fixture, server_fixture, spikes_of  # noqa: F401
from sinks.synthetic import HOSTILE, Records, every_kind, training

SVG = "{http://www.w3.org/2000/svg}"


def rebuilt(rig, records):
    rig.write(records)
    assert rig.call("report", "run").stdout == "run/report.html\n"
    return reported(rig.folder / "report.html")[0]


def test_the_page_is_rewritten_as_the_run_goes(rig):
    page = rig.folder / "report.html"
    page.unlink()
    rig.start()
    rig.send(every_kind())
    run = wait_for(lambda: page.exists() and reported(page)[0]["step"] == 12 and reported(page)[0])
    assert "secondsLeft" in run
    rig.call("report", "run")
    assert "secondsLeft" in reported(page)[0]
    rig.stop(status=143)
    assert reported(page)[0]["status"] == 143


def test_the_latest_attempt_counts_and_late_scores_stand_at_their_step(rig):
    records = every_kind()
    records.add("evaluator", 8, {"val/loss": 3.5})
    run = rebuilt(rig, records)
    assert run["curves"]["train/loss"] == [[s, (5 if s < 6 else 4) - s / 8] for s in range(1, 13)]
    assert run["curves"]["val/loss"] == [[4, 4.625], [8, 3.5], [12, 2.75]]
    assert "not finite" not in run["curves"]
    assert [(step, name, attempt) for step, _, name, attempt in run["restarts"]] == [
        (6, "trainer-0", 2)
    ]
    assert run["samples"] == [[4, HOSTILE], [12, "the mill\nturns"]]


def test_a_long_run_with_every_curve_stays_small_and_keeps_its_spikes(rig):
    noise, records = random.Random(1), Records()
    spikes = {1: 30.0, 7777: 25.0, 30_001: 20.0}
    tensors = [f"norm/gradients/transformer.h.{i}.attn.c_attn.weight" for i in range(300)]
    languages = [f"xsim/l{i}_Latn" for i in range(200)] + [
        f"xsim_errors/l{i}/a" for i in range(600)
    ]
    for step in range(1, 32_001):
        records.add("trainer", step, training(step, spikes.get(step, noise.random())))
        if step % 8 == 0:
            records.add("evaluator", step, {f"val/{i}": noise.random() / 1e9 for i in range(30)})
        if step % 200 == 0:
            values = {key: noise.random() for key in tensors + languages}
            records.add("evaluator", step, {**values, "sample": "<é>" * 5000})
    run = rebuilt(rig, records)
    assert (rig.folder / "report.html").stat().st_size < 2_000_000
    assert spikes.items() <= spikes_of(run["curves"]["train/loss"]).items()
    assert set(tensors + languages) <= set(run["curves"])
    shown = [step for step, _ in run["samples"]]
    assert (shown[0], shown[-1]) == (200, 32_000)
    assert max(b - a for a, b in itertools.pairwise(shown)) <= 2000


def test_runs_are_overlaid_and_their_names_stay_text(rig):
    name = '<b>&"\x1b\uffff</title>{{runs}}'
    rig.work.run("run.dir=other")
    rig.configure(log={"name": name})
    rig.write(every_kind())
    before = (rig.folder / "report.html").read_bytes()
    assert rig.call("report", "run", "other/").stdout == "comparison.html\n"
    assert (rig.folder / "report.html").read_bytes() == before
    assert [run["name"] for run in reported(rig.work / "comparison.html")] == [name, "other"]
    assert "<b>" not in (rig.work / "comparison.html").read_text()

    plot = ElementTree.parse(rig.work / "comparison.svg")
    texts = [element.text for element in plot.iter(f"{SVG}text")]
    assert '<b>&"\\x1b\ufffd</title>{{runs}}: validation, 2.75 at step 12' in texts
    assert {"step", "loss"} <= set(texts)
    assert len(list(plot.iter(f"{SVG}circle"))) == 2 + len(rig.work.series("val/loss", "other"))


def test_a_journal_that_was_edited_or_is_empty_still_gives_a_report(rig):
    assert rebuilt(rig, [])["curves"] == {}
    ElementTree.parse(rig.folder / "loss.svg")
    lines = b'\xef\xbb\xbf{"step": 1, "train/loss": 2}\r\n\n[1]\n{"step": -1}\n\xff\n'
    journal = lines + b'{"step": 2, "train/loss": 1, "x": [1]}\n{"step": 3, "tra'
    (rig.folder / "metrics.jsonl").write_bytes(journal)
    rig.call("report", "run")
    assert reported(rig.folder / "report.html")[0]["curves"] == {"train/loss": [[1, 2], [2, 1]]}
    assert (rig.folder / "metrics.jsonl").read_bytes() == journal
    far = [{"step": 2**63 - 1 - i, "train/loss": 1, "xsim_errors/a": 1} for i in (2**63 - 1, 0)]
    assert len(rebuilt(rig, far)["curves"]["train/loss"]) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["report"], "usage: millrace report DIR..."),
        (["report", "run", "data"], "data is not a run folder"),
        (["report", "run", "--out", "run/metrics.jsonl"], "must end in .html"),
        (["report", *["run"] * 13], "at most 12"),
        (["sync", "nowhere"], "nowhere is not a run folder"),
        (["sync", "run", "--timeout", "soon"], "must be a number"),
    ],
)
def test_bad_usage_changes_nothing(rig, arguments, complaint):
    rig.write(every_kind())
    assert complaint in rig.work.refused(*arguments)
