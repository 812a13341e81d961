"""The sharded optimizer, with each rank on a host of its own."""

import shutil

import pytest

from harness import assert_close_runs, needs_mpi

pytestmark = needs_mpi
# Adam's epsilon is above the rounding noise of gradients that are really zero, which it would
# otherwise turn into whole steps.
COMMON = ("model.dropout=0.1", "run.threads=1", "run.evaluators=0", "train.eps=1e-5")
MICRO_BATCHES = 12  # in a step, under any number of ranks


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_sharding_changes_no_bit_and_resumes_on_other_ranks(work, cluster, optimizer, ranks):
    hosts = cluster(4)

    def run(folder, count, *settings):
        split = (*hosts.ranks(count), f"train.accumulate={MICRO_BATCHES // count}")
        return hosts[0].run(
            *COMMON, *split, f"train.optimizer={optimizer}", f"run.dir={folder}", *settings
        )

    run("plain", ranks, "train.shard_optimizer=false")
    run("sharded", ranks, "train.shard_optimizer=true")
    assert work.weights("sharded") == work.weights("plain")
    moments = list((work / "sharded/checkpoints/step-10").glob("optimizer*.safetensors"))
    assert len(moments) == ranks

    for count in (1, 3):
        folder = f"on-{count}"
        shutil.copytree(work / "sharded", work / folder, symlinks=True)
        shutil.rmtree(work / folder / "checkpoints/step-12")
        assert "Resuming after step 10" in run(folder, count).stderr
        assert_close_runs(work, folder, "plain", 1e-5)
