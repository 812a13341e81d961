"""Other machines for tests: folders of their own, and ports on loopback."""

import contextlib
import random
import shutil
import socket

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
    """A folder with the pipeline file and the named files only. `work` may be a `Host`."""

    def __init__(self, work, name, *files):
        self.work, self.path = work, work / name
        self.path.mkdir()
        for file in ("pipeline.yaml", *files):
            (self.path / file).parent.mkdir(exist_ok=True)
            shutil.copy(work / file, self.path / file)

    def start(self, role, *settings):
        command = ("run",) if role == "run" else ("start", role)
        with (self.path / "console").open("ab") as console:
            return self.work.spawn(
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
