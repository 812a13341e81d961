"""The test hosts are as separate as the other tests take them to be."""

import signal
import subprocess
import sys
from pathlib import Path

from harness import PATIENCE, ROOT, alive, needs_mpi, wait_for
from hosts import SHELL
from hosts_shell import PORT

DIAL = f"""
import socket, sys
try:
    socket.create_connection((sys.argv[1], {PORT}), float(sys.argv[2]))
except TimeoutError:
    sys.exit(3)
"""


def reaches(host, other, patience=60):
    status = host.spawn(sys.executable, "-c", DIAL, other.name, patience).wait()
    assert status in (0, 3), "the failure was not silent"
    return status == 0


def test_hosts_share_only_the_work_folder(cluster):
    first, second = cluster(2)
    first.spawn("sleep", "1000")
    first.shell("touch shared /tmp/own /dev/shm/own /run/own")
    look = f"hostname; ls {first.path}/shared /tmp/own /dev/shm/own /run/own; echo $OURS; "
    look += "cat /proc/[0-9]*/comm | grep -c sleep; exit 7"
    remote = first.spawn(*SHELL, second.name, look, env={"OURS": "leaked"}, text=True)
    assert remote.communicate()[0].split("\n") == ["host1", f"{first.path}/shared", "", "0", ""]
    assert remote.returncode == 7


def test_cuts_pauses_and_deaths_are_silent(cluster):
    first, second, third = cluster(3)
    second.cut(third)
    assert [reaches(second, third, 0.2), reaches(first, third)] == [False, True]
    second.mend(third)
    first.cut()
    assert [reaches(second, first, 0.2), reaches(second, third)] == [False, True]
    first.mend()

    remote = first.spawn(*SHELL, second.name, "echo begun && exec sleep 1000")
    remote.stdout.readline()
    (pid,) = wait_for(lambda: [p for p, words in second.processes().items() if "sleep" in words])
    second.pause()
    wait_for(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    second.resume()
    wait_for(lambda: "(sleeping)" in Path(f"/proc/{pid}/status").read_text())
    second.kill()
    assert [alive(pid), reaches(first, second, 0.2), remote.poll()] == [False, False, None]
    second.boot()
    assert reaches(first, second)


def test_nothing_outlasts_a_killed_test(work, cluster):
    cluster(0)
    script = """
import pathlib, sys, time, types, hosts
made = hosts.Hosts(types.SimpleNamespace(path=pathlib.Path.cwd()), 1).__enter__()
pid = made[0].spawn("sleep", "1000").pid
made[0].pause()
print(made.switch.pid, made[0].holder.pid, made[0].init, pid, flush=True)
time.sleep(1000)
"""
    env = {"PYTHONPATH": str(ROOT / "tests/support")}
    test = work.spawn(sys.executable, "-c", script, env=env, stderr=subprocess.STDOUT)
    pids = [int(word) for word in test.stdout.readline().split()]
    assert [alive(pid) for pid in pids] == [True] * 4
    test.kill()
    wait_for(lambda: not any(map(alive, pids)))


@needs_mpi
def test_open_mpi_starts_a_rank_on_each_host(work, cluster):
    hosts = cluster(3)
    settings = (*hosts.ranks(3), "run.threads=1", "train.steps=1e8", "eval.every=0")
    process = hosts[0].start(*settings)
    work.await_step(3)
    for rank, host in enumerate(hosts):
        assert hosts.rank_pid(rank) in host.processes()
    hosts.signal_rank(2, signal.SIGTERM)
    assert process.wait(PATIENCE) == 143
    assert work.checkpoints()[-1] == max(work.series("train/loss"))
