"""Times `prepare` beside tiktoken and on many pairs, a loader over ipc, and a large xSIM search."""

import array
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import msgpack
import numpy
import psutil
import tiktoken
import zmq
from huggingface_hub import hf_hub_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str

from corpora import read_splits, read_text
from measuring import MILLRACE, options

GPT2, XLMR = "openai-community/gpt2", "FacebookAI/xlm-roberta-base"
PROGRAMS = Path(MILLRACE).parents[1] / "libexec/millrace"


def peak_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition("VmHWM:")[2].split() or [0])[0]) / 1e3


def timed(*arguments):
    """Returns the seconds and the peak resident MB of a command."""
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([MILLRACE, *arguments], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    while child.status() != psutil.STATUS_ZOMBIE:
        peak = max(peak, peak_of(child.pid))
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    errors = child.communicate()[1]
    assert child.returncode == 0, errors
    return seconds, peak


def repeat_to(path, content, times, header=b""):
    with path.open("wb") as file:
        file.write(header)
        for _ in range(times):
            file.write(content)


def text_rates(folder, arguments):
    text = read_text(arguments.text)
    files = [hf_hub_download(GPT2, name) for name in ("merges.txt", "vocab.json")]
    ranks = data_gym_to_mergeable_bpe_ranks(*files)
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )
    threads = len(os.sched_getaffinity(0))
    prepare = ("prepare", "--tokenizer", GPT2, "--out", folder / "text", folder / "text.txt")
    times = 10**9 // len(text) + 1
    repeat_to(folder / "text.txt", text, times)
    ratios = []
    for _ in range(3):
        seconds, peak = timed(*prepare)
        start = time.perf_counter()
        encoding.encode_ordinary_batch([text.decode()] * 60, num_threads=threads)
        ours, theirs = times * len(text) / seconds, 60 * len(text) / (time.perf_counter() - start)
        ratios.append(ours / theirs)
        print(
            f"1 GB of text: {ours / 1e6:.1f} MB/s in {peak:.0f} MB | "
            f"tiktoken {theirs / 1e6:.1f} MB/s"
        )
    print(f"  {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})")

    letters = bytes(byte for byte in text if 97 <= byte <= 122)[:500_000]
    for megabytes in (1, 4, 16):
        repeat_to(folder / "text.txt", letters, 2 * megabytes)
        print(f"One word of {megabytes} MB: {timed(*prepare)[0]:.2f} s, start-up included")


def pair_rates(folder, arguments):
    lines = read_splits(arguments.tatoeba)[0]
    times = -(-5_000_000 // len(lines))
    repeat_to(folder / "pairs.tsv", "\n".join([*lines, ""]).encode(), times, b"src\ttrg\n")
    seconds, peak = timed(
        "prepare", "--tokenizer", XLMR, "--out", folder / "pairs", folder / "pairs.tsv"
    )
    size = (folder / "pairs/train.lmdb/data.mdb").stat().st_size
    print(
        f"{times * len(lines):,} pairs: {seconds:.0f} s in {peak:.0f} MB, "
        f"for a store of {size / 1e6:.0f} MB"
    )


def loader_rate(folder, seq_len, batch):
    """Stands in for the trainer, on a sparse file whose last gigabyte is marked."""
    size, tail, path = 20 * 10**9, 10**9, folder / "sparse.bin"
    if not path.exists():
        with path.open("wb") as file:
            for offset in range(size - tail, size, 10**5):
                file.seek(offset)
                file.write(b"\1\0" * 2048)
            file.truncate(size)
    run = folder / f"run-{seq_len}"
    (folder / "loader.yaml").write_text(
        "model: {vocab: 2}\nrun: {device: cpu}\neval: {device: cpu}"
    )
    overrides = (f"run.dir={run}", f"data.train={path}", f"data.seq_len={seq_len}")
    subprocess.run(
        [PROGRAMS / "millrace-plan", "/bin/true", "run", folder / "loader.yaml", *overrides],
        check=True,
    )
    plan = json.loads((run / "run.json").read_text())
    loader = subprocess.Popen([PROGRAMS / "millrace-loader", "serve", run, "0"])
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.bind(f"ipc://{plan['sockets']}/batches")
        peer, _ = socket.recv_multipart()
        request = {"version": 1, "run": plan["id"], "type": "request", "count": batch}
        asked = served = marked = 0
        start = time.perf_counter()
        while time.perf_counter() < start + 10:
            while asked < served + 8:
                socket.send_multipart([peer, msgpack.packb({**request, "first": asked * batch})])
                asked += 1
            reply = msgpack.unpackb(socket.recv_multipart()[1])
            served += reply["type"] == "batch"
            marked = marked or any(array.array("i", reply.get("tokens", b"")))
        rate = served * batch * seq_len / (time.perf_counter() - start)
        peak = peak_of(loader.pid)
        loader.kill()
        loader.wait()
        socket.setsockopt(zmq.LINGER, 0)
    subprocess.run(["rm", "-r", plan["sockets"]], check=True)
    print(
        f"A loader on a sparse 20 GB file, {batch} x {seq_len}: "
        f"{rate / 1e6:.1f} million tokens/s in "
        f"{peak:.0f} MB; the tail was {'' if marked else 'NOT '}reached"
    )


def loader_rates(folder, _):
    loader_rate(folder, 1024, 32)
    loader_rate(folder, 64, 12)


def search_rate(folder, _):
    generator = numpy.random.default_rng(0)
    sources = generator.standard_normal((50_000, 256), numpy.float32)
    numpy.save(folder / "src.npy", sources)
    numpy.save(
        folder / "trg.npy", sources + 3 * generator.standard_normal(sources.shape, numpy.float32)
    )
    seconds, peak = timed("xsim", folder / "src.npy", folder / "trg.npy")
    print(f"xSIM of 50,000 x 50,000 at width 256: {seconds:.1f} s in {peak:.0f} MB")


def main():
    parts = {"text": text_rates, "pairs": pair_rates, "loader": loader_rates, "xsim": search_rate}
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.cases or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
