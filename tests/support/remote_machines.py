"""Other machines for tests: folders of their own, ports on loopback, and network namespaces."""

import contextlib
import os
import random
import shutil
import socket
import subprocess

from harness import MILLRACE, PATIENCE, wait_for


def free_address():
    """Four ports in a row, below those that the kernel hands out to connections."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000, 4)
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for offset in range(4):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port + offset))
            return f"127.0.0.1:{port}"


class Machine:
    """A folder with the pipeline file and the named files only."""

    def __init__(self, work, name, *files, prefix=()):
        self.work, self.path, self.prefix = work, work / name, prefix
        self.path.mkdir()
        for file in ("pipeline.yaml", *files):
            (self.path / file).parent.mkdir(exist_ok=True)
            shutil.copy(work / file, self.path / file)

    def start(self, role, *settings):
        command = ("run",) if role == "run" else ("start", role)
        with (self.path / "console").open("ab") as console:
            return self.work.spawn(
                *self.prefix,
                *(MILLRACE, *command, "pipeline.yaml", *settings),
                cwd=self.path,
                stdout=console,
                stderr=console,
            )

    def said(self):
        logs = [self.path / "console", *self.path.glob("run/logs/*-0.log")]
        return "".join(log.read_text() for log in logs)

    def await_saying(self, text, times=1):
        wait_for(lambda: self.said().count(text) >= times)


def assert_all_end_well(*processes):
    for process in processes:
        assert process.wait(PATIENCE) == 0, (process.args, process.stderr and process.stderr.read())


class Switch:
    """A bridge in a namespace of its own, and a namespace for each host on it."""

    def __init__(self):
        self.stem, self.hosts = f"millrace-{os.getpid()}", []

    @staticmethod
    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    def open(self):
        self.ip("netns", "add", self.stem)
        self.ip("-n", self.stem, "link", "add", "bridge0", "up", "type", "bridge")

    def add_host(self, number):
        """Gives it 10.77.0.NUMBER, and returns what runs a command there."""
        host, port = f"{self.stem}-{number}", f"port{number}"
        self.ip("netns", "add", host)
        self.hosts.append(host)
        self.ip("-n", self.stem, "link", "add", port, "type", "veth", "peer", "net0", "netns", host)
        self.ip("-n", self.stem, "link", "set", port, "master", "bridge0", "up")
        self.ip("-n", host, "address", "add", f"10.77.0.{number}/24", "dev", "net0")
        self.ip("-n", host, "link", "set", "net0", "up")
        return ("ip", "netns", "exec", host)

    def plug(self, number, plugged):
        joint = ("master", "bridge0") if plugged else ("nomaster",)
        self.ip("-n", self.stem, "link", "set", f"port{number}", *joint)

    def close(self):
        for name in (*self.hosts, self.stem):
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                self.ip("netns", "delete", name)
