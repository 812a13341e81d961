"""A logger on its own, fed over its socket, and readers of its report."""

import json
import os
import re
import shutil
import signal

import msgpack
import yaml
import zmq

from harness import PATIENCE, PROGRAMS
from synthetic_metrics import write_journal


def reported(page):
    """The runs in a report. A curve is its points in order, without the latest that leads them."""
    runs = json.loads(
        re.search(r'application/json">(.*?)</script>', page.read_text(), re.DOTALL)[1]
    )
    return [{**run, "curves": {name: rest for name, (_, *rest) in run["curves"]}} for run in runs]


def spikes_of(points):
    """The highest value of each point of a report, by its step."""
    return dict((p[0] + p[4], p[5]) if len(p) > 2 else p for p in points)


class StandaloneLogger:
    """Starts and feeds a logger in the folder of a real run, whose records are taken out."""

    def __init__(self, work):
        work.run("train.steps=1", "run.evaluators=0")
        self.work, self.folder = work, work / "run"
        for name in ("metrics.jsonl", "logs/console.log", "logs/exit-status"):
            (self.folder / name).unlink(missing_ok=True)
        self.plan = json.loads((self.folder / "run.json").read_text())
        self.configure(train={"steps": 12})
        os.mkdir(self.plan["sockets"], 0o700)
        self.context, self.process, self.socket = zmq.Context(), None, None

    def close(self):
        self.context.destroy(linger=0)
        shutil.rmtree(self.plan["sockets"], ignore_errors=True)

    def configure(self, **sections):
        path = self.folder / "pipeline.yaml"
        config = yaml.safe_load(path.read_text())
        for name, values in sections.items():
            config[name].update(values)
        self.plan["settings"] = yaml.safe_dump(config)
        path.write_text(self.plan["settings"])
        (self.folder / "run.json").write_text(json.dumps(self.plan))
        return config

    def copy(self):
        """Becomes a copy of itself, to which `millrace run` has given an id of its own."""
        self.plan["id"] = f"{int(self.plan['id'], 16) ^ 1:016x}"
        (self.folder / "run.json").write_text(json.dumps(self.plan))

    def write(self, records):
        write_journal(self.folder / "metrics.jsonl", records)

    def start(self, stderr=None, **variables):
        (self.folder / "logs/exit-status").unlink(missing_ok=True)
        with (self.work / "said").open("wb") as said:
            command = (PROGRAMS / "millrace-logger", "serve", "run", "0")
            self.process = self.work.spawn(
                *command, env=variables, stdout=said, stderr=stderr or said
            )
        self.socket = self.context.socket(zmq.DEALER)
        self.socket.rcvtimeo, self.socket.reconnect_ivl = PATIENCE * 1000, 5
        self.socket.connect(f"ipc://{self.plan['sockets']}/metrics")
        self.send([])

    def send_packed(self, records):
        stamps = {"version": 1, "run": self.plan["id"], "type": "records", "sender": "test"}
        self.socket.send(msgpack.packb({**stamps, "parcel": 1, "last": 1, "records": records}))
        assert msgpack.unpackb(self.socket.recv())["type"] == "written"

    def send(self, records):
        self.send_packed(b"".join(map(msgpack.packb, records)))

    def said(self):
        return (self.work / "said").read_text()

    def end(self, number):
        self.process.send_signal(number)
        self.socket.close(linger=0)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.end(signal.SIGKILL)

    def stop(self, status=0, complete=True):
        """As the supervisor does. Returns what the logger printed."""
        if status is not None:
            (self.folder / "logs/exit-status").write_text(f"{status}\n")
        assert self.end(signal.SIGTERM) == (0 if complete else 1), self.said()
        return self.said()

    def log(self, records, status=0, complete=True, **variables):
        self.start(**variables)
        self.send(records)
        return self.stop(status, complete)

    def call(self, *arguments, status=0, **variables):
        return self.work.call(*arguments, status=status, env=variables)
