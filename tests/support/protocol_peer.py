"""A peer written from docs/protocol.md, and single roles for it to talk to."""

import json
import os

import msgpack
import zmq

from harness import PATIENCE, PROGRAMS

GARBAGE = [
    b"",
    b"\xc1",
    b"\x01",
    b"\xde\xff\xff",
    b"\x81\xa1a" * 100,
    msgpack.packb({"version": 2}),
]


class Peer:
    def __init__(self, context, plan, channel, listen):
        self.run, self.sender = plan["id"], []
        self.socket = context.socket(zmq.ROUTER if listen else zmq.DEALER)
        self.socket.rcvtimeo = PATIENCE * 1000
        if channel.startswith("batches-"):
            self.socket.probe_router = True
        (self.socket.bind if listen else self.socket.connect)(f"ipc://{plan['sockets']}/{channel}")

    def send(self, kind, **fields):
        message = {"version": 1, "run": self.run, "type": kind, **fields}
        self.socket.send_multipart([*self.sender, msgpack.packb(message)])

    def send_garbage(self):
        for body in GARBAGE:
            self.socket.send_multipart([*self.sender, body])
        self.send("unheard-of")

    def receive(self, kind):
        while True:
            *self.sender, body = self.socket.recv_multipart()
            if (message := msgpack.unpackb(body))["type"] == kind:
                return message


class Stage:
    """A finished run's folder, in which single roles are started by hand."""

    def __init__(self, work, context):
        self.work, self.context, self.plan, self.peers = work, context, None, []

    def set_up(self, *settings):
        self.work.run(*settings)
        self.plan = json.loads((self.work / "run/run.json").read_text())
        os.mkdir(self.plan["sockets"], 0o700)

    def start(self, role):
        return self.work.spawn(PROGRAMS / f"millrace-{role}", "serve", "run", "0")

    def peer(self, channel, listen=False):
        self.peers.append(Peer(self.context, self.plan, channel, listen))
        return self.peers[-1]
