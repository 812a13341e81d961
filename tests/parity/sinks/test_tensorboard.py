"""The event file, through TensorBoard's own readers."""

import contextlib
import html
import json
import math
import re
import shutil
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy
import pytest
from tensorboard import plugin_util
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import (
    EventAccumulator as PluginAccumulator,
)
from tensorboard.util.tensor_util import make_ndarray

from harness import PATIENCE, nonempty, wait_for
from synthetic_metrics import HOSTILE, every_kind


@pytest.fixture
def logged(logger):
    """Across a crash that tore both the journal and the event file."""
    records = every_kind()
    logger.configure(log={"tensorboard": True})
    logger.log(records[:12])
    (events,) = (logger.folder / "tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:-9] + b"torn")
    with (logger.folder / "metrics.jsonl").open("a") as journal:
        journal.write('{"step": 3, "train/lo')
    logger.log(records)
    return records


def test_the_reader_returns_every_scalar_and_histogram(logger, logged):
    reader = EventAccumulator(str(logger.folder / "tensorboard"), {"histograms": 0}).Reload()
    expected = {}
    for record in logged:
        for key, value in record.items():
            if (key == "epoch" or "/" in key) and not isinstance(value, str):
                sender = f"/loader-{record['instance']}" if record["source"] == "loader" else ""
                point = (record["time"], record["step"], math.nan if value is None else value)
                expected.setdefault(key + sender, []).append(point)
    assert set(reader.Tags()["scalars"]) == set(expected)
    for tag, points in expected.items():
        found = [(event.wall_time, event.step, event.value) for event in reader.Scalars(tag)]
        numpy.testing.assert_array_equal(found, [(t, s, numpy.float32(v)) for t, s, v in points])

    assert sorted(reader.Tags()["histograms"]) == ["gradients/h.0.weight", "parameters/h.0.weight"]
    (event,) = reader.Histograms("parameters/h.0.weight")
    spread = event.histogram_value
    assert (event.step, spread.min, spread.max, spread.num) == (12, -1, 3, sum(range(64)))
    assert spread.bucket == list(range(64))
    assert spread.bucket_limit == list(numpy.linspace(-1, 3, 65)[1:])
    flat = reader.Histograms("gradients/h.0.weight")[0].histogram_value
    assert (flat.bucket, flat.bucket_limit) == ([7], [0])


def test_the_dashboard_shows_every_text_as_text(logger, logged):
    reader = PluginAccumulator(str(logger.folder / "tensorboard")).Reload()

    def shown(event):
        page = plugin_util.markdown_to_safe_html(make_ndarray(event.tensor_proto).item())
        block = re.fullmatch(r"<pre><code>([^<]*)\n</code></pre>", page)
        return event.step, html.unescape(block[1])

    visible = HOSTILE.replace("\x1b", r"\x1b").replace("\0", r"\x00")
    assert {
        tag: [shown(event) for event in reader.Tensors(tag)]
        for tag in reader.PluginTagToContent("text")
    } == {
        "plan/device": [(0, "cpu")],
        "message": [(0, visible)],
        "sample": [(4, visible), (12, "the mill\nturns")],
    }


def test_an_open_dashboard_follows_a_resume_and_then_shows_only_the_fresh_run(work, server):
    options = (
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--reload_interval",
        "1",
        "--load_fast",
        "true",
    )
    board = work.spawn(sys.executable, "-m", "tensorboard.main", "--logdir", ".", *options)
    url = next(filter(None, (re.search(rb"http://127\S+", line) for line in board.stderr)))[0]
    query = f"{url.decode()}data/plugin/scalars/scalars?run=run/tensorboard&tag=train/loss"

    def shows_the_run():
        logged = [[step, float(numpy.float32(x))] for step, x in work.series("train/loss").items()]
        with contextlib.suppress(HTTPError), urlopen(query, timeout=PATIENCE) as reply:
            return [point[1:] for point in json.load(reply)] == logged
        return False

    work.run("log.tensorboard=true", "train.steps=5")
    (events,) = (work / "run/tensorboard").iterdir()
    events.rename(events.with_name("events.out.tfevents.0.millrace"))
    wait_for(shows_the_run)
    for overrides in ([], ["train.steps=14"], ["train.steps=7", "train.lr=0.01", "--fresh"]):
        work.run("log.tensorboard=true", *overrides)
        wait_for(shows_the_run)


def test_the_python_reader_forgets_what_an_earlier_file_held(logger, logged):
    (events,) = (logger.folder / "tensorboard").iterdir()
    once = PluginAccumulator(str(events.parent)).Reload().Tensors("train/loss")
    shutil.copy(events, events.with_name("events.out.tfevents.0.millrace"))
    again = PluginAccumulator(str(events.parent)).Reload().Tensors("train/loss")
    assert [event.step for event in again] == [event.step for event in nonempty(once)]
