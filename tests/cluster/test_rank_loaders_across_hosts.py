"""Loaders and ranks on separate hosts find each other, and no batch goes by way of rank 0."""

import collections
import re
import signal

from harness import ENDLESS, MILLRACE, PATIENCE, needs_mpi, wait_for

pytestmark = needs_mpi
SETTINGS = (*ENDLESS, "train.decay_steps=100", "run.threads=1", "run.evaluators=0", "run.backoff=0")
RELAYING = "no loader reaches"
Connection = collections.namedtuple("Connection", "port peer sent")


def connections(host, pid):
    """The TCP connections of a process, which has that pid on its host."""
    listing = host.shell("ss --tcp --info --numeric --processes --oneline state established")
    pattern = rf":(\d+) +\S*?(10\.77\.0\.\d+)\S* .*pid={pid},.* bytes_sent:(\d+)"
    return [
        Connection(int(port), peer, int(sent)) for port, peer, sent in re.findall(pattern, listing)
    ]


def assert_even_shares(hosts, found):
    """Rank 0's host gets the loader's metrics too."""
    sent = [sum(c.sent for c in found if c.peer == host.address) for host in hosts]
    assert min(sent) > 20_000, sent
    assert max(sent) < 1.5 * min(sent), sent


def console(work):
    return (work / "console").read_text()


def stop(work, *processes):
    """The run comes last. Its logger would wait for a loader that stays."""
    for process in processes:
        process.terminate()
    assert processes[-1].wait(PATIENCE) == 143, console(work)


def assert_as_on_one_host(host, ranks):
    end = f"train.steps={host.checkpoints()[-1] + 1}"
    for folder in ("run", "quiet"):
        host.run(*SETTINGS, f"run.ranks={ranks}", end, f"run.dir={folder}")
    assert host.weights() == host.weights("quiet")


def train_with_remote_loader(hosts, address, ranks):
    """The loader is on the last host. Returns it and the run, and its connections."""
    hosts[0].call("keygen")
    net, last = ("net.key=millrace.key", address), hosts[-1]
    loader = last.spawn(MILLRACE, "start", "loader", "pipeline.yaml", "run.dir=guest", *net)
    process = hosts[0].start(*SETTINGS, *ranks, *net, "run.loaders=0")
    last.await_step(40)
    pid = int(next((last / "guest").rglob("loader-*.pid")).read_text())
    return (loader, process), connections(last, pid)


def test_the_first_hosts_loaders_follow_ranks_that_move(work, cluster):
    hosts = cluster(3)
    for number, host in enumerate(hosts):
        # As Debian and Docker leave a host. Its first address is on a network that leads nowhere.
        commands = (
            f"echo \"$(sed 's/.* {host.name}$/127.0.1.1 {host.name}/' /etc/hosts)\" >/run/hosts",
            "ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0",
            "ip link add main0 up type bridge && ip link set net0 master main0",
            f"ip address flush dev net0 && ip address add {host.address}/24 dev main0",
            f"ip address add 10.78.0.{number + 1}/24 dev net0",
            "ip route add unreachable 10.78.0.0/25",
        )
        host.shell(" && ".join(commands))
    env = {"OMPI_MCA_btl_tcp_if_include": "main0", "OMPI_MCA_oob_tcp_if_include": "main0"}
    ranks = hosts.ranks(4, per_host=2)
    process = hosts[0].start(*SETTINGS, *ranks, "checkpoint.every=30", env=env)
    work.await_step(40)
    found = connections(hosts[0], work.pid("loader-0"))
    assert [c.peer for c in found] == [hosts[1].address] * 2
    assert min(c.sent for c in found) > 20_000

    hosts[0].call("scale", "run", "2")
    hosts[0].shell(f"kill -KILL {work.pid('loader-0')}")
    work.await_more_steps(15)
    (work / "hosts-4-2").write_text("host0 slots=2\nhost2 slots=2\n")
    hosts.signal_rank(3, signal.SIGKILL)
    wait_for(lambda: {c.peer for c in connections(hosts[0], work.pid("loader-1"))} == {"10.77.0.3"})
    work.await_more_steps(15)
    stop(work, process)
    assert RELAYING not in console(work)
    assert_as_on_one_host(hosts[0], 4)


def test_a_loader_that_listens_needs_only_its_four_ports(work, cluster):
    hosts = cluster(4)
    processes, found = train_with_remote_loader(hosts, "net.loaders=host3:5550", hosts.ranks(3))
    assert {c.port for c in found} <= set(range(5550, 5554))
    assert_even_shares(hosts[:3], found)

    hosts.signal_rank(1, signal.SIGKILL)
    wait_for(lambda: work.rows("plan/restart")[-1]["plan/restart"])
    work.await_more_steps(15)
    stop(work, *processes)
    assert RELAYING not in console(work)
    assert_as_on_one_host(hosts[0], 3)


def test_a_loader_that_dials_feeds_a_rank_out_of_its_reach_through_rank_0(work, cluster):
    hosts = cluster(3)
    ranks = hosts.ranks(4, per_host=2)
    processes, found = train_with_remote_loader(hosts, "net.trainer=host0:5550", ranks)
    assert_even_shares(hosts[:2], found)
    assert RELAYING not in console(work)

    hosts[2].cut(hosts[1])
    wait_for(lambda: re.search(rf"{RELAYING} rank [23] \(host1, TCP port \d+\)", console(work)))
    work.await_more_steps(15)
    hosts[2].mend(hosts[1])
    wait_for(lambda: "Loaders now reach every rank" in console(work))
    work.await_more_steps(15)
    stop(work, *processes)
    assert_as_on_one_host(hosts[0], 4)
