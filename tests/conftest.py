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
