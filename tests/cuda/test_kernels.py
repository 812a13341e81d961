"""Every kernel: executed under the emulator, compiled by nvcc, and run on a GPU if there is one."""

import re

import pytest
from cuda_harness import BUILD, HAS_GPU, PRECISIONS, SANITIZED, emulated, execute

SELFTEST = "libexec/millrace/millrace-selftest"


def selftest(build, precision, **settings):
    command = (build / SELFTEST, "--device", "cuda", "--precision", precision, "--no-speed")
    return execute(*command, env=emulated(build, **settings))


def assert_passed(result):
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"(\d+) of \1 cases match the reference", result.stdout)
    assert "Ten training steps are within" in result.stdout


# selftest runs each case twice, and the emulator shuffles every launch anew.
@pytest.mark.parametrize("precision", PRECISIONS)
def test_operations_match_the_reference_in_any_block_order_under_sanitizers(precision):
    assert_passed(selftest(SANITIZED, precision))


def test_sm_75_uses_no_later_instruction_and_refuses_bf16():
    assert_passed(selftest(BUILD, "fp16", sm=75, seed=2))
    refused = selftest(BUILD, "bf16", sm=75)
    assert refused.returncode == 2
    assert "need sm_80 or later" in refused.stderr


def test_selftest_fails_on_a_broken_card():
    result = selftest(BUILD, "bf16", break_mma=1)
    assert result.returncode == 1
    assert "FAILED attention 2 64" in result.stdout


def test_indices_past_2_to_the_31():
    result = execute(BUILD / "tests/large", env=emulated(last_blocks=2, megabytes=100_000))
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("expected") == 8


def test_attention_at_head_size_64_spills_no_registers():
    logs = "".join(p.read_text() for p in (BUILD / "objects/kernels/cuda").glob("flash_*.log"))
    pattern = r"entry function '(\w+Li64E\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores"
    kernels = re.findall(pattern, logs, re.DOTALL)
    architectures = (BUILD / "objects/archs").read_text().split()
    # Three kernels in two types.
    assert sorted(arch for _, arch, _ in kernels) == sorted(architectures * 6)
    assert [kernel for kernel in kernels if kernel[2] != "0"] == []


def test_no_program_links_cuda_and_selftest_links_only_libc():
    for program in (BUILD / "libexec/millrace").glob("millrace-*"):
        needed = re.findall(r"NEEDED.*\[lib(\w+)", execute("readelf", "-d", program).stdout)
        assert not [name for name in needed if re.search("cu(?!rl$)|blas", name)]
        assert program.name != "millrace-selftest" or set(needed) <= {"c", "m", "dl", "pthread"}


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_the_real_library_loads_and_says_that_there_is_no_gpu():
    library = {"MILLRACE_CUDA_LIBRARY": str(BUILD / "libexec/millrace/libmillrace-cuda.so")}
    result = execute(BUILD / SELFTEST, "--device", "cuda", env=library)
    assert result.returncode == 2
    assert "no GPU can be used" in result.stderr


@pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
def test_on_the_gpu():
    assert_passed(execute(BUILD / SELFTEST, "--device", "cuda"))
    large = execute(BUILD / "tests/large")
    assert large.returncode in (0, 77), large.stdout
