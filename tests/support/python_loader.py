"""A loader of text for any run, from docs/protocol.md alone.

Usage: python_loader.py HOST:PORT TOKENS.bin SECRET.key TRAINER.pub
"""

import array
import contextlib
import io
import math
import sys
import time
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


class Loader:
    def __init__(self, address, path, *key_files):
        self.tokens, self.context = array.array("H", Path(path).read_bytes()), zmq.Context()
        keys = [Path(file).read_bytes().splitlines()[1] for file in key_files]
        self.host, port = address.split(":")
        self.door, first = (self.connect(self.host, int(port) + i, *keys) for i in (0, 1))
        self.ranks, self.attempt = [first], "0" * 16
        self.welcome, self.pipeline, self.asked = {"run": "", "finished": 0}, None, -math.inf

    def connect(self, host, port, secret, listener):
        socket = self.context.socket(zmq.DEALER)
        socket.linger = 0
        socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
        socket.curve_serverkey = listener
        socket.connect(f"tcp://{host}:{port}")
        return socket

    def close(self):
        self.context.destroy(linger=0)

    def send(self, socket, kind, **fields):
        message = {"version": 1, "run": self.welcome["run"], "type": kind, **fields}
        with contextlib.suppress(zmq.Again):
            socket.send(msgpack.packb(message), zmq.DONTWAIT)

    def say_hello(self, socket):
        fingerprint = self.welcome["fingerprint"]
        self.send(socket, "hello", name="python", fingerprint=fingerprint, attempt=self.attempt)

    def follow_ranks(self, message):
        """It tries only the first of a rank's addresses."""
        if message["attempt"] == self.attempt:
            return
        for socket in self.ranks[1:]:
            socket.close()
        self.attempt, self.ranks = message["attempt"], self.ranks[:1]
        for rank in msgpack.Unpacker(io.BytesIO(message["ranks"])):
            host = (rank["addresses"].split() or [self.host])[0]
            keys = message["secret"].encode(), rank["key"].encode()
            self.ranks.append(self.connect(host, rank["port"], *keys))

    def answer(self, socket, request):
        first, count = request["first"], request["count"]
        samples = [window(self.tokens, self.pipeline, draw) for draw in range(first, first + count)]
        lengths = array.array("i", map(len, samples)).tobytes()
        joined = array.array("i", [token for sample in samples for token in sample]).tobytes()
        self.send(socket, "batch", first=first, lengths=lengths, tokens=joined)

    def take_turn(self):
        if time.monotonic() > self.asked + 1:
            self.send(self.door, "join")
            self.asked = time.monotonic()
        for socket in zmq.select([self.door, *self.ranks], [], [], 0.1)[0]:
            if socket is self.door:
                self.welcome = msgpack.unpackb(socket.recv())
                self.pipeline = yaml.safe_load(self.welcome["pipeline"])
                for rank in self.ranks:
                    self.say_hello(rank)
            elif not (frame := socket.recv()):
                self.say_hello(socket)
            elif (message := msgpack.unpackb(frame))["type"] == "ranks":
                self.follow_ranks(message)
                return
            else:
                self.answer(socket, message)


if __name__ == "__main__":
    loader = Loader(*sys.argv[1:])
    while not loader.welcome["finished"]:
        loader.take_turn()
