import os
import shutil
import subprocess
from pathlib import Path

from harness import MILLRACE

BUILD = Path(MILLRACE).parents[1]
SANITIZED = BUILD / "sanitized"
PRECISIONS = ["fp32", "tf32", "bf16", "fp16"]
HAS_GPU = (
    bool(shutil.which("nvidia-smi"))
    and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
)


def emulated(build=BUILD, **settings):
    """The environment that puts the emulator in the GPU's place."""
    variables = {
        f"MILLRACE_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()
    }
    return {"MILLRACE_CUDA_LIBRARY": str(build / "tests/libmillrace-emulator.so"), **variables}


def execute(*command, env=None):
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
