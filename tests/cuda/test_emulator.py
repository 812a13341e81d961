"""The emulator catches each planted bug, and passes the same program without it."""

import json

import pytest

from cuda_harness import SANITIZED, emulated, execute
from harness import BUILD


@pytest.mark.parametrize(
    ("bug", "report"),
    [
        ("overrun", "a kernel ran outside its memory, at byte 512 of an allocation of 512"),
        ("shared-overrun", "heap-buffer-overflow"),
        ("missing-barrier", "wrong result"),
        ("missing-copy-wait", "wrong result"),
        ("misaligned-load", "misaligned address"),
        ("divergent-shuffle", "the lanes of a warp diverged"),
        ("too-much-shared", "shared memory, which is over its limit"),
        ("host-pointer", "a kernel was given a pointer to host memory"),
        ("host-read", "the host touched device memory, at byte 20"),
        ("missing-stream-wait", "wrong result"),
        ("bad-leading-dimension", "a leading dimension of 1 for 2 rows"),
        ("missing-proxy-fence", "written after the last proxy fence"),
        ("missing-wgmma-fence", "wgmma without a wgmma.fence"),
        ("missing-wgmma-wait", "wrong result"),
        ("accumulator-in-flight", "an accumulator was written before the wait"),
        ("operand-in-flight", "written while a wgmma was reading it"),
        ("wrong-swizzle", "wrong result"),
        ("wrong-stride", "wrong result"),
        ("half-a-warpgroup", "did not issue the same wgmma"),
        ("wait-in-capture", "cudaStreamSynchronize during a stream capture"),
    ],
)
@pytest.mark.sanitized_emulator
def test_a_planted_bug(bug, report):
    fixed, planted = (
        execute(SANITIZED / "tests/planted", bug, *rest, env=emulated(sm=90))
        for rest in (["fixed"], [])
    )
    assert (fixed.returncode, fixed.stderr) == (0, "")
    assert planted.returncode != 0
    assert report in planted.stderr


def test_wgmma_reads_every_layout_and_needs_hopper():
    assert execute(BUILD / "tests/planted", "layouts", env=emulated(sm=90)).returncode == 0
    for card in ({"sm": 80}, {"sm": 100}, {"sm": 90, "ptx": 80}):
        assert (
            "needs sm_90a"
            in execute(BUILD / "tests/planted", "layouts", env=emulated(**card)).stderr
        )


def test_the_trace_counts_every_load_and_store(tmp_path):
    # Each of 128 threads adds to one float, in three launches of a graph.
    traced = emulated(trace=tmp_path / "trace")
    assert execute(BUILD / "tests/planted", "wait-in-capture", "fixed", env=traced).returncode == 0
    lines = (tmp_path / "trace.planted").read_text().splitlines()
    launch = {"name": "planted", "loaded": 512, "stored": 512, "flops": 0}
    assert list(map(json.loads, lines)) == [launch] * 3


def test_our_16_bit_conversions_are_the_toolkits():
    assert execute(BUILD / "tests/planted", "conversions").returncode == 0
