"""Several hosts on one machine: Linux namespaces, joined by a bridge in a namespace of its own.

Each host has its own name, address, processes, /proc, /tmp, /run and /dev/shm. They share the
work folder and the build, as over NFS, but a cut link leaves those within reach, and a dead host's
locks go at once. No namespace has a name, and all end with the test's process, however that ends.

    def test_a_cut_link(cluster):
        hosts = cluster(3)
        process = hosts[0].start(*hosts.ranks(3), "train.steps=500")
        hosts[0].await_step(5)
        hosts[2].cut()
"""

import contextlib
import ctypes
import functools
import math
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, Workspace, alive, wait_for

SHELL = (sys.executable, "-IS", str(Path(__file__).with_name("hosts_shell.py")))
NAMESPACES = ("--net", "--uts", "--ipc", "--mount")
UNSHARE = ("unshare", *NAMESPACES, "--pid", "--fork", "--kill-child", "--mount-proc")
NOBODY = "02:00:00:00:00:00"  # a hardware address that no host has


def unavailable(reason):
    """Skips the test, or fails it where MILLRACE_TEST_HOSTS=required, as in CI."""
    (pytest.fail if os.environ.get("MILLRACE_TEST_HOSTS") == "required" else pytest.skip)(reason)


@functools.cache
def can_make_hosts():
    probe = (*UNSHARE, "ip", "link", "add", "name", "probe", "type", "veth")
    with contextlib.suppress(OSError):
        return subprocess.run(probe, capture_output=True).returncode == 0
    return False


def ip(pid, *commands):
    """Runs them in the network namespace of a process."""
    enter = ("nsenter", f"--target={pid}", "--net")
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def start_ready(*command):
    """Starts a process that prints a line once it is ready, and ends with its standard input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, start_new_session=True, **pipes)
    assert process.stdout.readline(), f"{command} failed"
    return process


def bear_children_among(pid):
    """This thread's next children join the PID namespace of a process."""
    with open(f"/proc/{pid}/ns/pid") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "setns")


class Host(Workspace):
    """The work folder as one host has it: `run`, `start`, `call` and `spawn` act on that host.

    A pid from `pid` or `status` is the host's own, and must not be signalled. Those of `spawn`,
    `processes` and `Hosts.rank_pid` are the test's.
    """

    def __init__(self, hosts, number):
        self.path, self.started = hosts.work.path, []
        self.hosts, self.name, self.port = hosts, f"host{number}", f"port{number}"
        self.address, self.hardware = f"10.77.0.{number + 1}", f"02:00:00:00:01:{number:02x}"
        self.holder = self.init = None

    def boot(self):
        shared = (str(folder.resolve()) for folder in (self.path, ROOT, BUILD))
        self.holder = start_ready(*UNSHARE, *SHELL, "serve", *shared)
        pid = self.holder.pid
        self.init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        ip(
            self.hosts.switch.pid,
            f"link add name {self.port} type veth peer name net0 netns {self.init}",
            f"link set {self.port} master bridge0 up",
        )
        ip(
            self.init,
            "link set lo up",
            f"link set net0 address {self.hardware} addrgenmode none",
            f"address add {self.address}/24 dev net0",
            "link set net0 up",
            # Without ARP to fail, nothing tells a host that another is out of reach.
            *(neighbour(other, other.hardware) for other in self.hosts if other is not self),
        )
        names = "".join(f"{host.address} {host.name}\n" for host in self.hosts)
        self.shell(
            f"hostname {self.name} && printf '127.0.0.1 localhost\n{names}' >/run/hosts"
            " && mount --no-mtab --bind /run/hosts /etc/hosts"
        )

    def spawn(self, *command, env=None, cwd=None, **options):
        # The process is the test's own child, so that its signals and its status need no relay.
        enter = ("nsenter", f"--target={self.init}", *NAMESPACES)
        enter += ("env", f"--chdir={cwd or self.path}", "--unset=TMPDIR")
        enter += ("--unset=OMPI_MCA_orte_tmpdir_base",)
        bear_children_among(self.init)
        try:
            return super().spawn(*enter, *command, env=env, **options)
        finally:
            bear_children_among(os.getpid())

    def shell(self, script, **options):
        """Returns what it printed."""
        process = self.spawn("sh", "-c", script, stdin=subprocess.DEVNULL, text=True, **options)
        out, err = process.communicate()
        assert process.returncode == 0, f"{script}: {err}"
        self.started.remove(process)
        return out

    def processes(self):
        """The live ones but for process 1, as {pid: arguments}."""
        found = {}
        if self.init is None:
            return found
        namespace = os.readlink(f"/proc/{self.init}/ns/pid")
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/pid") == namespace and alive(pid):
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        del found[self.init]
        return found

    def signal(self, number):
        """To each of its processes, and to any that they start meanwhile."""
        reached = set()
        while others := self.processes().keys() - reached:
            for pid in others:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            reached |= others

    def pause(self):
        """Its kernel still acknowledges packets, unless the link is cut too."""
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def cut(self, other=None):
        """Silently drops its packets in both directions: all, or those of one other host."""
        if other is None:
            ip(self.hosts.switch.pid, f"link set {self.port} nomaster")
        else:
            ip(self.init, neighbour(other, NOBODY))
            ip(other.init, neighbour(self, NOBODY))

    def mend(self, other=None):
        if other is None:
            ip(self.hosts.switch.pid, f"link set {self.port} master bridge0")
        else:
            ip(self.init, neighbour(other, other.hardware))
            ip(other.init, neighbour(self, self.hardware))

    def kill(self):
        """As a power cut does: no peer hears that its connections have closed."""
        ip(self.hosts.switch.pid, f"link delete {self.port}")
        self.holder.kill()  # and with it process 1, and with that the rest
        # A PID namespace lasts until all its processes have been reaped.
        for process in self.started:
            process.wait()
        self.holder.communicate()
        wait_for(lambda: not alive(self.init))
        self.holder = self.init = None


def neighbour(host, hardware):
    return f"neighbour replace {host.address} lladdr {hardware} dev net0 nud permanent"


class Hosts:
    """host0, host1 and so on, at 10.77.0.1 and up."""

    def __init__(self, work, count):
        if not can_make_hosts():
            unavailable("several hosts need root, namespaces and iproute2")
        self.work = work
        self.members = [Host(self, number) for number in range(count)]

    def __enter__(self):
        self.switch = start_ready("unshare", "--net", "sh", "-c", "echo ready && exec cat")
        ip(self.switch.pid, "link add name bridge0 up type bridge")
        for host in self:
            host.boot()
        return self

    def __exit__(self, *_):
        for host in self:
            if host.init is not None:
                host.kill()
        self.switch.communicate()

    def __getitem__(self, number):
        return self.members[number]

    def __len__(self):
        return len(self.members)

    def ranks(self, count, per_host=1):
        """The settings that have Open MPI start the ranks on the first hosts, in order."""
        hostfile, agent = self.work / f"hosts-{count}-{per_host}", self.work / "remote-shell"
        if not hostfile.exists():
            used = self[: math.ceil(count / per_host)]
            hostfile.write_text("".join(f"{host.name} slots={per_host}\n" for host in used))
        if not agent.exists():
            agent.write_text(f'#!/bin/sh\nexec {shlex.join(SHELL)} "$@"\n')
            agent.chmod(0o755)
        launcher = f"mpirun --hostfile {hostfile} --mca plm_rsh_agent {agent}"
        return f"run.ranks={count}", f"run.launcher={launcher}"

    def rank_pids(self, rank):
        """Of its live processes on any host, which may include one from before a restart."""
        mark, found = f"\0OMPI_COMM_WORLD_RANK={rank}\0".encode(), []
        for pid, arguments in (item for host in self for item in host.processes().items()):
            with contextlib.suppress(OSError):
                is_trainer = arguments and arguments[0].endswith("millrace-trainer")
                if is_trainer and mark in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
                    found.append(pid)
        return found

    def rank_pid(self, rank):
        """Waits until the rank has one process, and returns a pid that the test can signal."""
        return wait_for(lambda: len(pids := self.rank_pids(rank)) == 1 and pids[0])

    def signal_rank(self, rank, number):
        """SIGKILL kills it, SIGSTOP pauses it, and SIGCONT continues it. Returns its pid."""
        os.kill(pid := self.rank_pid(rank), number)
        return pid
