"""Both W&B sinks against the official client, on one recording server."""

import json
import ssl
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, nonempty
from mock_wandb import KEY, Server
from synthetic_metrics import Records, every_kind, training

NAMES = {
    "project": "mills",
    "entity": "team",
    "name": "a <b> é",
    "group": "g",
    "tags": ["x", "y z"],
}
BLOCK = 32768
BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
READERS = {"old": ["sync"], "new": ["beta", "sync"]}


def python(work, *arguments):
    process = work.spawn(sys.executable, *arguments, stderr=subprocess.STDOUT)
    output = process.communicate(timeout=PATIENCE)[0].decode()
    assert process.returncode == 0, output


def configure(logger, mode):
    keys = {key if key == "name" else f"wandb_{key}": value for key, value in NAMES.items()}
    config = logger.configure(log={"wandb": mode, **keys})
    version = logger.call("--version").stdout.split()[1]
    return {**config, "millrace": {"version": version, "id": logger.plan["id"]}}


def untimed(row):
    return {k: v for k, v in row.items() if k not in ("_timestamp", "_runtime", "_wandb")}


def delivered(run):
    return {
        "names": [
            run.project,
            run.entity,
            *map(run.inputs.get, ("displayName", "groupName", "tags")),
        ],
        "rows": [untimed(row) for row in run.rows()],
        "summary": untimed(run.summary()),
        "config": run.config(),
        "axes": nonempty(run.axes()),
        "exit codes": run.exit_codes,
    }


@pytest.mark.parametrize("faulty", [False, True])
def test_we_deliver_what_the_official_client_does_across_a_restart(work, logger, server, faulty):
    config, records = configure(logger, "online"), every_kind()

    def ours(first, end, status):
        logger.log(records[first:end], status)

    def official(first, end, status):
        run = {"id": "official", "config": config, **NAMES}
        scenario = {"run": run, "records": records[:end], "first": first, "status": status}
        (work / "scenario.json").write_text(json.dumps(scenario))
        python(work, Path(__file__).with_name("log_with_wandb.py"), "scenario.json")

    # The official client's waits double from 2 s, whatever it is told, so a part has two faults.
    parts = {(0, 12, 143): (429, 500), (12, len(records), 0): ("lose the reply", "drop")}
    for client in (ours, official):
        for part, faults in parts.items():
            if faulty:
                server.faults["graphql"] = [500, "drop", 429]
                server.faults["stream"] = list(faults)
            client(*part)
            assert server.faults == {"graphql": [], "stream": []}

    expected = delivered(server.runs["official"])
    assert len(expected["rows"]) == len(records) - 1
    assert expected["exit codes"] == [143, 0]
    assert delivered(server.runs[logger.plan["id"]]) == expected


def end_of_last_row(logger, records):
    """Writes the offline file for these records, and walks its chunks."""
    logger.write(records)
    logger.call("sync", "--offline", "run")
    (file,) = logger.folder.glob("wandb/*/*.wandb")
    raw, at, record, end = file.read_bytes(), 7, b"", None
    while at < len(raw):
        size, kind = struct.unpack_from("<HB", raw, at + 4)
        record = (record if kind > 2 else b"") + raw[at + 7 : at + 7 + size]
        at += 7 + size
        end = at if record.startswith(b"\x12") else end
        at += -at % BLOCK if -at % BLOCK < 7 else 0
    return end


def upload(work, reader, *options):
    folder = max((work / "run/wandb").iterdir())
    python(work, "-m", "wandb", *READERS[reader], *options, folder)


@pytest.mark.parametrize("reader", READERS)
def test_wandb_sync_delivers_every_row_of_the_offline_file(work, logger, server, reader):
    records = every_kind()
    configure(logger, "offline")
    logger.start()
    logger.send(records[:5])
    logger.kill()
    logger.log(records[5:12], status=143)
    logger.log(records[12:], status=2)
    # Rows of several blocks that end in padding, at an empty first chunk, and on a block's end.
    for step, room in enumerate((3, 7, 0), 13):
        records.add("evaluator", step, {"sample": "水" * 25_000 + "x" * 200})
        while excess := (end_of_last_row(logger, records) + room + 100) % BLOCK - 100:
            text = records[-1]["sample"]
            records[-1]["sample"] = (
                text[:-excess] if 0 < excess < 20 else text + "x" * (-excess % BLOCK)
            )
    records.add("evaluator", 16, {"val/loss": 1.5})
    end_of_last_row(logger, records)
    assert not server.requests

    upload(work, reader)
    uploaded = server.runs.pop(logger.plan["id"])
    logger.call("sync", "run")
    assert len(uploaded.rows()) == len(records) - 1
    assert delivered(uploaded) == delivered(server.run)
    assert [row["_timestamp"] for row in uploaded.rows()] == [
        record["time"] for record in records if "message" not in record
    ]
    assert nonempty(uploaded.output()) == server.run.output()


@pytest.mark.parametrize("reader", READERS)
def test_a_run_that_resumes_after_wandb_sync_adds_only_its_new_rows(work, logger, server, reader):
    records = Records()
    for step in range(1, 11):
        records.add("trainer", step, training(step, 1 / step))
    configure(logger, "offline")
    logger.log(records[:6], status=143)
    upload(work, reader)
    assert "wandb sync --append run/wandb/offline-run-" in logger.log(records[6:])
    upload(work, reader, *(["--append"] if reader == "old" else []))
    assert [(row["_step"], row["train/step"]) for row in server.run.rows()] == [
        (step - 1, step) for step in range(1, 11)
    ]


def test_https_needs_a_certificate_that_checks_out(work, logger):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=t"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=work.path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(work / "cert.pem", work / "key.pem")
    logger.write(every_kind())
    with Server(tls) as secure:
        said = logger.call("sync", "run", status=1, WANDB_BASE_URL=secure.url).stderr
        assert "certificate" in said
        assert "trying again" not in said
        assert not secure.requests
        for name in BUNDLES:
            secure.runs.clear()
            bundles = {**dict.fromkeys(BUNDLES, ""), name: "cert.pem"}
            logger.call("sync", "run", WANDB_BASE_URL=f"{secure.url}/", **bundles)
            assert len(secure.run.rows()) == len(every_kind()) - 1


@pytest.mark.parametrize("place", [None, "WANDB_DIR", "WANDB_CONFIG_DIR"])
def test_what_the_official_commands_store_is_obeyed(work, logger, server, monkeypatch, place):
    if place:
        (work / "elsewhere").mkdir()
        monkeypatch.setenv(place, str(work / "elsewhere"))
    monkeypatch.delenv("WANDB_API_KEY")
    logger.configure(log={"wandb": True})
    python(work, "-m", "wandb", "login", "--host", server.url, KEY)
    python(work, "-m", "wandb", "init", "--project", "mills", "--entity", "team")
    python(work, "-m", "wandb", "disabled")
    assert "W&B" not in logger.log(every_kind(), WANDB_BASE_URL="")
    python(work, "-m", "wandb", "offline")
    assert "wandb sync run/wandb/offline-run-" in logger.log(every_kind(), WANDB_BASE_URL="")
    assert not server.runs

    # As the official command does, ours uploads whatever the mode.
    upload(work, "old")
    assert len(server.runs.popitem()[1].rows()) == len(every_kind()) - 1
    logger.call("sync", "run", WANDB_BASE_URL="")
    assert len(server.runs.popitem()[1].rows()) == len(every_kind()) - 1
    python(work, "-m", "wandb", "online")
    logger.log(every_kind(), WANDB_BASE_URL="")
    assert (server.run.entity, server.run.project) == ("team", "mills")
    assert len(server.run.rows()) == len(every_kind()) - 1
