"""The emulator catches each planted bug, and passes the same program without it."""

import pytest
from cuda_harness import BUILD, SANITIZED, execute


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
    ],
)
def test_a_planted_bug(bug, report):
    fixed, planted = (execute(SANITIZED / "tests/planted", bug, *rest) for rest in (["fixed"], []))
    assert (fixed.returncode, fixed.stderr) == (0, "")
    assert planted.returncode != 0
    assert report in planted.stderr


def test_our_16_bit_conversions_are_the_toolkits():
    assert execute(BUILD / "tests/planted", "conversions").returncode == 0
