"""Each channel against a peer written from docs/protocol.md, over real sockets."""

import array
import json
import random
import shutil
import signal
import sys
from pathlib import Path

import msgpack
import pytest

from harness import PATIENCE, ROOT, read_tokens, write_tokens
from remote_machines import free_address


def draw(trainer, first, count):
    trainer.send("request", step=1, first=first, count=count)
    batch = trainer.receive("batch")
    assert batch["first"] == first
    assert list(array.array("i", batch["lengths"])) == [20] * count
    tokens = array.array("i", batch["tokens"]).tolist()
    return [tokens[i : i + 20] for i in range(0, len(tokens), 20)]


@pytest.mark.parametrize("order", ["sequential", "shuffle", "random"])
def test_a_loader_serves_each_order(work, stage, order):
    # A token is its own offset. There are 10 whole windows, and 181 places for one to start.
    write_tokens(work / "count.bin", range(200))
    stage.set_up("data.train=count.bin", "data.val=null", "model.vocab=200", f"data.order={order}")
    stage.start("loader")
    trainer = stage.peer("batches", listen=True)
    trainer.receive("hello")
    trainer.send_garbage()
    trainer.send("request", first=0, count=10**12)
    windows = draw(trainer, 0, 4000)
    assert draw(trainer, 17, 3) == windows[17:20]
    assert all(window == list(range(window[0], window[0] + 20)) for window in windows)

    starts = [window[0] for window in windows]
    epochs = [tuple(starts[i : i + 10]) for i in range(0, 4000, 10)]
    if order == "random":
        assert set(starts) == set(range(181))
    else:
        assert all(sorted(epoch) == list(range(0, 190, 19)) for epoch in epochs)
        assert len(set(epochs)) == (1 if order == "sequential" else 400)


@pytest.mark.parametrize("order", ["sequential", "shuffle", "random"])
def test_a_loader_in_another_language_trains_the_same_weights(work, order):
    settings = (f"data.order={order}", "train.batch=50")
    work.run(*settings, "run.dir=ours")
    for name in ("gpu", "python"):
        work.call("keygen", name)
    address = free_address()
    files = ("data/train.bin", "python.key", "gpu.pub")
    loader = work.spawn(sys.executable, ROOT / "tests/support/python_loader.py", address, *files)
    net = (f"net.trainer={address}", "net.key=gpu.key", "net.known=python.pub")
    work.run(*settings, *net, "run.loaders=0")
    assert work.weights() == work.weights("ours")
    assert loader.wait(PATIENCE) == 0


def test_a_logger_counts_what_is_too_large_and_takes_up_a_dead_senders_spool(work, stage):
    stage.set_up()
    stamps = {"step": 1, "time": 1.5, "source": "loader", "instance": 0, "attempt": 1}
    with (work / "run/spool/loader-0").open("ab") as spool:
        spool.write(msgpack.packb({**stamps, "sequence": 999, "left": 1}))
    logger, sender = stage.start("logger"), stage.peer("metrics")
    sender.send("records", sender="python-0", parcel=1, last=1, records=bytes(65 << 20))
    sender.send("records", sender="python-0", parcel=2, last=1, records=b"")
    assert sender.receive("written")["parcel"] == 2
    logger.terminate()
    said = logger.communicate(timeout=PATIENCE)[1]
    assert b"larger than 64 MiB" in said
    assert b"dropped 1 messages in all" in said
    assert len(work.rows("left")) == 1


@pytest.mark.parametrize("role", ["loader", "evaluator"])
def test_an_idle_sender_makes_itself_known_to_a_restarted_logger(stage, role):
    stage.set_up()
    stage.start(role)
    first = stage.peer("metrics", listen=True)
    # After an empty batch, it has nothing left to send.
    while (batch := first.receive("records"))["records"]:
        first.send("written", parcel=batch["parcel"])
    first.send("written", parcel=batch["parcel"])
    first.socket.close(linger=PATIENCE * 1000)

    second = stage.peer("metrics", listen=True)
    while (later := second.receive("records"))["parcel"] == batch["parcel"]:
        second.send("written", parcel=later["parcel"])
    assert (later["sender"], later["last"], later["records"]) == (f"{role}-0", 0, b"")


def test_a_loader_stays_small_while_it_reads_a_large_file(work, stage):
    with (work / "large.bin").open("wb") as file:
        file.truncate(1 << 30)
    stage.set_up("data.train=large.bin", "data.val=null", "model.vocab=2")
    loader = stage.start("loader")
    trainer = stage.peer("batches", listen=True)
    trainer.receive("hello")
    assert len(draw(trainer, 0, 5000)) == 5000
    status = Path(f"/proc/{loader.pid}/status").read_text()
    assert int(status.partition("RssFile:")[2].split()[0]) < 40_000


def start_over_without_loaders(work, stage):
    """Returns the trainer, and the fingerprint that it asks of a loader."""
    stage.start("loader")
    listener = stage.peer("batches", listen=True)
    fingerprint = listener.receive("hello")["fingerprint"]
    work.end_processes()
    listener.socket.close(linger=0)
    shutil.rmtree(work / "run/checkpoints")

    stage.start("logger")
    return stage.start("trainer"), fingerprint


def test_a_trainer_asks_for_several_batches_at_a_time(work, stage):
    stage.set_up("run.evaluators=0", "train.steps=60")
    (work / "run/metrics.jsonl").unlink()
    _, fingerprint = start_over_without_loaders(work, stage)
    loader, asked = stage.peer("batches"), []
    loader.send("hello", name="python", fingerprint=fingerprint)
    asked.append(loader.receive("request")["step"])
    # Its window of 34 moves on after every 9 steps.
    for steps, expected in ((range(7), 34), (range(7, 11), 43)):
        for step in steps:
            lengths = array.array("i", [20] * 5).tobytes()
            loader.send("batch", first=5 * step, lengths=lengths, tokens=bytes(400))
        work.await_step(steps.stop)
        # The refusal follows all that has been asked so far.
        loader.send("hello", name="python", fingerprint="0" * 16)
        while (message := msgpack.unpackb(loader.socket.recv()))["type"] != "refuse":
            asked += [message["step"]] if message["type"] == "request" else []
        assert asked == list(range(1, expected + 1))


def test_a_trainer_orders_replies_and_refuses_other_data(work, stage):
    stage.set_up("data.order=sequential", "run.evaluators=0")
    expected = work.weights()
    trainer, fingerprint = start_over_without_loaders(work, stage)
    stranger, loader = stage.peer("batches"), stage.peer("batches")
    stranger.send("hello", name="stranger", fingerprint="0" * 16)
    assert "differs" in stranger.receive("refuse")["reason"]
    loader.send_garbage()
    loader.send("hello", name="python", fingerprint=fingerprint)

    tokens, lengths = read_tokens(work / "data/train.bin"), array.array("i", [20] * 5).tobytes()
    for _ in range(3):
        requests = [loader.receive("request") for _ in range(4)]
        for first in (request["first"] for request in random.Random(3).sample(requests, 4)):
            batch = [t for i in range(first, first + 5) for t in tokens[19 * i : 19 * i + 20]]
            stranger.send("batch", first=first, lengths=lengths, tokens=bytes(400))
            for reply in (batch[:-1], [-1] * 100, batch, [0] * 100):
                loader.send(
                    "batch", first=first, lengths=lengths, tokens=array.array("i", reply).tobytes()
                )
    assert trainer.wait(PATIENCE) == 0
    assert work.weights() == expected


def test_an_evaluator_gets_its_model_from_the_socket_alone(work, stage):
    stage.set_up()
    files = {path.name: path.read_bytes() for path in (work / "run/final").iterdir()}
    manifest = files["manifest.json"].decode()
    weights = json.loads(manifest)["files"]["model.safetensors"]["xxh3"]
    shutil.rmtree(work / "run/checkpoints")
    shutil.rmtree(work / "run/setup")
    stage.start("evaluator")
    trainer = stage.peer("weights", listen=True)

    corrupt, offers = True, 0
    while True:
        *trainer.sender, body = trainer.socket.recv_multipart()
        message = msgpack.unpackb(body)
        if "score" in message:
            break
        if message["type"] == "next":
            trainer.send_garbage()
            trainer.send("offer", step=77, weights=weights, skipped=0, manifest=manifest)
            offers += 1
        else:
            name, offset = message["file"], message["offset"]
            data = files[name][offset : offset + 5000]
            if corrupt and offset > 0:
                data, corrupt = bytes(len(data)), False
            trainer.send("chunk", weights=weights, file=name, offset=offset, data=data)
    assert offers >= 2
    assert message["step"] == 77
    assert message["score"] == pytest.approx(work.series("val/loss")[12], rel=1e-12)


def test_a_logger_writes_each_record_once_as_strict_json(work, stage):
    stage.set_up()
    stamps = {"step": 1, "time": 1.5, "source": "python", "instance": 0, "attempt": 1}
    first = msgpack.packb({**stamps, "sequence": 1, "x": float("nan"), "y": 'a"\n\0?'})
    records = [
        first.replace(b"?", b"\xff"),
        msgpack.packb({**stamps, "sequence": 2, "x": [1]}),
        msgpack.packb({**stamps, "sequence": 3, "x": -2}),
        msgpack.packb({"x": 1}),
    ]
    for count in (1, 4):
        logger, sender = stage.start("logger"), stage.peer("metrics")
        sender.send_garbage()
        sender.send(
            "records", run="another", parcel=9, records=msgpack.packb({**stamps, "sequence": 9})
        )
        for _ in range(2):
            sender.send(
                "records",
                sender="python-0",
                parcel=count,
                last=1,
                records=b"".join(records[:count]),
            )
            assert sender.receive("written")["parcel"] == count
        logger.send_signal(signal.SIGTERM)
        assert b"protocol version 2, not 1" in logger.communicate(timeout=PATIENCE)[1]
        assert logger.returncode == 0
    rows = [row for row in work.rows() if row["source"] == "python"]
    assert [(row["x"], row.get("y")) for row in rows] == [(None, 'a"\n\0\ufffd'), (-2, None)]
