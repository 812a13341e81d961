import pytest

from harness import Workspace


@pytest.fixture
def work(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.end_processes()


@pytest.fixture
def mexma(work):
    """A workspace whose pipeline trains the golden encoder."""
    from pair_harness import PIPELINE

    (work / "pipeline.yaml").write_text(PIPELINE)
    return work


def pytest_terminal_summary(terminalreporter):
    """The sweep's tests each count the faults that they injected."""
    passed = terminalreporter.stats.get("passed", [])
    faults = sum(dict(report.user_properties).get("faults", 0) for report in passed)
    if faults:
        terminalreporter.write_line(f"{faults:,} injected faults were recovered from")
