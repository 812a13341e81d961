"""The event file, through TensorBoard's own readers."""

import html
import math
import re

import numpy
import pytest
from tensorboard import plugin_util
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import (
    EventAccumulator as PluginAccumulator,
)
from tensorboard.util.tensor_util import make_ndarray

from sinks.synthetic import HOSTILE, every_kind


@pytest.fixture
def logged(rig):
    """Across a crash that tore both the journal and the event file."""
    records = every_kind()
    rig.configure(log={"tensorboard": True})
    rig.log(records[:12])
    (events,) = (rig.folder / "tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:-9] + b"torn")
    with (rig.folder / "metrics.jsonl").open("a") as journal:
        journal.write('{"step": 3, "train/lo')
    rig.log(records)
    return records


def test_the_reader_returns_every_scalar_and_histogram(rig, logged):
    reader = EventAccumulator(str(rig.folder / "tensorboard"), {"histograms": 0}).Reload()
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


def test_the_dashboard_shows_every_text_as_text(rig, logged):
    reader = PluginAccumulator(str(rig.folder / "tensorboard")).Reload()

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
