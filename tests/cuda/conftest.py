import pytest

from cuda_harness import HAS_GPU, emulated


@pytest.fixture(params=["emulator", "gpu"] if HAS_GPU else ["emulator"])
def gpu(request):
    """Gives the environment for the emulator, and then for a real GPU if there is one."""
    return emulated if request.param == "emulator" else lambda **_: {}
