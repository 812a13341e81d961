import pytest
from cuda_harness import HAS_GPU, emulated


@pytest.fixture(params=["emulator", "gpu"] if HAS_GPU else ["emulator"])
def card(request):
    return emulated if request.param == "emulator" else lambda **_: {}
