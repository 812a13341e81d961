"""A loader of text for any run, from docs/protocol.md alone.

Usage: python_loader.py HOST:PORT TOKENS.bin SECRET.key TRAINER.pub
"""

import array
import sys
from pathlib import Path

import msgpack
import yaml
import zmq

WORD = 2**64


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def at(key, index):
    return mix((mix(key) + (index + 1) * 0x9E3779B97F4A7C15) % WORD)


def permute(key, index, count):
    half = 1
    while 4**half < count:
        half += 1
    while True:
        left, right = divmod(index, 2**half)
        for turn in range(8):
            left, right = right, (left + at(key, turn << 32 | right)) % 2**half
        if (index := left << half | right) < count:
            return index


def window(tokens, pipeline, draw):
    seed, length = pipeline["run"]["seed"], pipeline["data"]["seq_len"]
    epoch, index = divmod(draw, count := (len(tokens) - 1) // length)
    start = {
        "random": at(at(seed, 2), draw) * (len(tokens) - length) // WORD,
        "shuffle": permute(at(at(seed, 3), epoch), index, count) * length,
        "sequential": index * length,
    }[pipeline["data"]["order"]]
    return tokens[start : start + length + 1].tolist()


def connect(context, address, offset, secret, trainer):
    host, port = address.split(":")
    socket = context.socket(zmq.DEALER)
    socket.linger = 0
    socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
    socket.curve_serverkey = trainer
    socket.connect(f"tcp://{host}:{int(port) + offset}")
    return socket


def serve(address, path, *key_files):
    tokens, context = array.array("H", Path(path).read_bytes()), zmq.Context()
    keys = [Path(file).read_bytes().splitlines()[1] for file in key_files]
    door, batches = (connect(context, address, offset, *keys) for offset in (0, 1))
    welcome = {"run": "", "finished": 0}

    def send(socket, kind, **fields):
        socket.send(msgpack.packb({"version": 1, "run": welcome["run"], "type": kind, **fields}))

    send(door, "join")
    while not welcome["finished"]:
        ready = zmq.select([door, batches], [], [], 1)[0]
        if door in ready:
            welcome = msgpack.unpackb(door.recv())
            pipeline = yaml.safe_load(welcome["pipeline"])
            send(batches, "hello", name="python", fingerprint=welcome["fingerprint"])
        elif batches in ready:
            request = msgpack.unpackb(batches.recv())
            first, count = request["first"], request["count"]
            samples = [window(tokens, pipeline, draw) for draw in range(first, first + count)]
            lengths = array.array("i", map(len, samples)).tobytes()
            joined = array.array("i", [token for sample in samples for token in sample]).tobytes()
            send(batches, "batch", first=first, lengths=lengths, tokens=joined)
        else:
            send(door, "join")


if __name__ == "__main__":
    serve(*sys.argv[1:])
