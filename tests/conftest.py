"""The fixtures that all the suites share."""

import contextlib
import os
import shutil
from collections import Counter

import pytest

from harness import BUILD, Workspace
from hosts import Hosts
from mock_wandb import Server
from standalone_logger import StandaloneLogger


@pytest.fixture(scope="session", autouse=True)
def mpi_session_folder(tmp_path_factory):
    """An mpirun that ends removes the folder in which another worker's may be starting."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.mktemp("mpi")))
        yield


@pytest.fixture
def work(tmp_path):
    """A folder with prepared text and a pipeline that trains a tiny GPT on it."""
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.end_processes()


@pytest.fixture
def mexma(work):
    """A workspace whose pipeline trains the golden encoder."""
    from sentence_pairs import PIPELINE

    (work / "pipeline.yaml").write_text(PIPELINE)
    return work


@pytest.fixture
def chat(work):
    """A workspace whose pipeline fine-tunes a tiny Llama on conversations."""
    import chats

    (work / "pipeline.yaml").write_text(chats.PIPELINE)
    chats.write_rows(work / "chats.jsonl", chats.conversations())
    chats.write_chat_model(work)
    return work


@pytest.fixture
def cluster(work):
    """`cluster(3)` boots three hosts that share the work folder."""
    with contextlib.ExitStack() as stack:
        yield lambda count: stack.enter_context(Hosts(work, count))


@pytest.fixture
def stage(work):
    """A run's folder, in which a test starts single roles and plays their peers."""
    import zmq

    from protocol_peer import Stage

    context = zmq.Context()
    made = Stage(work, context)
    yield made
    context.destroy(linger=0)
    shutil.rmtree(made.plan["sockets"], ignore_errors=True)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The mock W&B server. No process of the test can find another, or the user's own key."""
    for name in [name for name in os.environ if name.startswith("WANDB_") or name == "NETRC"]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with Server() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
        assert set(server.requests) <= {"graphql", "stream"}, server.requests


@pytest.fixture
def logger(work, server):
    standalone = StandaloneLogger(work)
    yield standalone
    standalone.close()


def pytest_terminal_summary(terminalreporter):
    """Adds up the injected faults, and notes the skipped tests for the end of `make test`."""
    passed, skipped = (terminalreporter.stats.get(name, []) for name in ("passed", "skipped"))
    faults = sum(dict(report.user_properties).get("faults", 0) for report in passed)
    if faults:
        terminalreporter.write_line(f"{faults:,} injected faults were recovered from")

    is_worker = hasattr(terminalreporter.config, "workerinput")
    if (path := os.environ.get("MILLRACE_TEST_SKIPS")) and not is_worker:
        build = ", under ASan" if BUILD.name == "sanitized" else ""
        counts = Counter((r.fspath, r.longrepr[2].removeprefix("Skipped: ")) for r in skipped)
        with open(path, "a") as notes:
            for (file, reason), count in sorted(counts.items()):
                print(f"{count} in {file}{build}: {reason}", file=notes)
