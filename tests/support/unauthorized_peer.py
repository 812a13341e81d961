"""A peer that knows a test run's id and public key, but whose own key is unknown there.

Usage: unauthorized_peer.py RUN_JSON HOST PORT. It fails if it is ever answered.
"""

import json
import sys
from pathlib import Path

import msgpack
import zmq

plan, host, port = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3])
stamps = {"step": 1, "time": 1.0, "source": "stranger", "instance": 0, "attempt": 1, "sequence": 1}
openings = [
    {"type": "join", "files": 1},
    {"type": "hello", "fingerprint": "0" * 16},
    {"type": "next"},
    {"type": "records", "sender": "stranger", "parcel": 1, "records": msgpack.packb(stamps)},
]
context, poller, sockets = zmq.Context(), zmq.Poller(), []
for offset, opening in enumerate(openings):
    for encrypted in (True, False):
        sockets.append(socket := context.socket(zmq.DEALER))
        if encrypted:
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_serverkey = Path("keys/gpu.pub").read_bytes().split()[-1]
        socket.connect(f"tcp://{host}:{port + offset}")
        socket.send(msgpack.packb({"version": 1, "run": plan["id"], **opening}))
        poller.register(socket, zmq.POLLIN)
answered = poller.poll(2000)
context.destroy(linger=0)
sys.exit(bool(answered))
