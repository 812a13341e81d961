"""Replaces functions of the C library in the programs that a test starts."""

import os
import subprocess


def preload(work, source):
    """Compiles the source, and returns the variables that load it."""
    library = work / "preload.so"
    command = (os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl")
    subprocess.run(command, input=source.encode(), check=True)
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": options}
