"""The exact search of `mine`, `score` and `xsim`, in turns with FAISS's IndexFlatIP.

Ours is the whole of `millrace xsim`, with its start and the reading of both files. It finds the
neighbours in both directions, as a margin needs, which takes FAISS two searches.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np

from measuring import MILLRACE, measure, options, peak_flops, spread

K = 4


def make_sets(rows, width):
    """Targets are their sources under so much noise that many are not found."""
    random = np.random.default_rng(0)
    sources, noise = random.standard_normal((2, rows, width), dtype=np.float32)
    targets = sources + noise * np.float32((width / 2 / np.log(rows)) ** 0.5)
    return [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (sources, targets)]


def faiss_search(queries, candidates):
    """The seconds, then the cosines and rows of each query's nearest."""
    start = time.perf_counter()
    index = faiss.IndexFlatIP(candidates.shape[1])
    index.add(candidates)
    cosines, rows = index.search(queries, K)
    return time.perf_counter() - start, cosines, rows


def margin_errors(cosines, rows, backward_cosines):
    means = cosines.mean(1, dtype=float)[:, None] + backward_cosines.mean(1, dtype=float)[rows]
    queries = np.arange(len(rows))
    return int((rows[queries, (cosines / means).argmax(1)] != queries).sum())


def main():
    parser = options(__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=100_000)
    parser.add_argument("width", nargs="?", type=int, default=384)
    arguments = parser.parse_args()
    faiss.omp_set_num_threads(arguments.threads)
    sets = make_sets(arguments.rows, arguments.width)
    ours, one_way, both_ways, shares = [], [], [], []
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("src.npy", "trg.npy")]
        for path, vectors in zip(files, sets, strict=True):
            np.save(path, vectors)
        command = [MILLRACE, "xsim", *files, f"--k={K}", f"--threads={arguments.threads}"]
        command.append(f"--device={arguments.device}")
        for _ in range(arguments.rounds):
            run = measure(command)
            ours.append(run.seconds)
            flops = 2 * arguments.rows**2 * arguments.width
            shares.append(flops / run.seconds / peak_flops(arguments.threads))
            forward, cosines, rows = faiss_search(*sets)
            backward, backward_cosines, _ = faiss_search(*sets[::-1])
            one_way.append(forward)
            both_ways.append(forward + backward)
        errors = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["errors"]

    print(f"search of {arguments.rows:,} x {arguments.rows:,} x {arguments.width}, k = {K}:")
    print(f"  Millrace: {spread(ours)} s, peak memory {run.memory:,.0f} MB")
    for name, theirs in (("one direction", one_way), ("both directions", both_ways)):
        ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
        print(f"  {spread(ratios)} times FAISS {faiss.__version__} in {name}: {spread(theirs)} s")
    print(f"  share of the CPU's peak: {spread(shares, '.0%')}")
    if core := os.environ.get("OPENBLAS_CORETYPE"):
        print(f"  OPENBLAS_CORETYPE holds FAISS's matrix products to the kernels of {core}")
    expected = margin_errors(cosines, rows, backward_cosines)
    print(f"  xSIM errors: {errors:,}, and from FAISS's neighbours {expected:,}")
    # Rounding may decide a few near ties differently.
    if abs(errors - expected) > arguments.rows // 20_000:
        sys.exit("the two searches disagree")


if __name__ == "__main__":
    main()
