"""Times `prepare` beside tiktoken and tokenizers, and a loader over ipc."""

import array
import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import msgpack
import psutil
import pyarrow.parquet
import tiktoken
import zmq
from huggingface_hub import hf_hub_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from corpora import read_splits, read_text
from measuring import MILLRACE, options, peak_megabytes, spread

GPT2, XLMR = "openai-community/gpt2", "FacebookAI/xlm-roberta-base"
PROGRAMS = Path(MILLRACE).parents[1] / "libexec/millrace"
DUCKDB = Path(__file__).parents[1] / "support/duckdb-library"
THREADS = len(os.sched_getaffinity(0))


def timed(*arguments):
    """Returns the seconds of a command, and the peak resident MB of it and its children, summed."""
    start, peaks = time.perf_counter(), {}
    child = psutil.Popen([MILLRACE, *arguments], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    family = [child]
    for tick in itertools.count():
        if child.status() == psutil.STATUS_ZOMBIE:
            break
        with contextlib.suppress(OSError, psutil.Error):
            if tick % 10 == 0:
                family = [child, *child.children()]
            for process in family:
                peaks[process.pid] = max(peaks.get(process.pid, 0), peak_megabytes(process.pid))
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    errors = child.communicate()[1]
    assert child.returncode == 0, errors
    return seconds, sum(peaks.values())


def seconds_of(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def repeat_to(path, content, times, header=b""):
    with path.open("wb") as file:
        file.write(header)
        for _ in range(times):
            file.write(content)


def pieces_of(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def write_forms(folder, text, times):
    """The text as one file, and as records of 4,000 characters."""
    paths = [folder / name for name in ("text.txt", "text.jsonl.zst", "text.parquet")]
    repeat_to(paths[0], text, times)
    documents = pieces_of(text.decode(), 4000)
    lines = "".join(json.dumps({"text": d}, ensure_ascii=False) + "\n" for d in documents).encode()
    table = pyarrow.table({"text": documents})
    # A frame and a row group for each copy, so that no compressor gains from the repeats.
    repeat_to(paths[1], pyarrow.compress(lines, "zstd", asbytes=True), times)
    with pyarrow.parquet.ParquetWriter(paths[2], table.schema, use_dictionary=False) as writer:
        for _ in range(times):
            writer.write_table(table, row_group_size=1000)
    return paths


def text_rates(folder, arguments):
    text = read_text(arguments.text)
    files = [hf_hub_download(GPT2, name) for name in ("merges.txt", "vocab.json")]
    ranks = data_gym_to_mergeable_bpe_ranks(*files)
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )
    os.environ["MILLRACE_DUCKDB"] = subprocess.check_output([DUCKDB], text=True).strip()
    copies = 60 * 10**6 // len(text) + 1
    batch = pieces_of(text.decode(), 10**6) * copies
    prepare = ("prepare", "--tokenizer", GPT2, "--out", folder / "text")
    for megabytes in (100, 1000):
        times = megabytes * 10**6 // len(text) + 1
        for path in write_forms(folder, text, times):
            rates, ratios, peaks = [], [], []
            for _ in range(arguments.rounds):
                seconds, peak = timed(*prepare, path)
                theirs = seconds_of(encoding.encode_ordinary_batch, batch, num_threads=THREADS)
                rates.append(times * len(text) / seconds / 1e6)
                ratios.append(times / seconds * theirs / copies)
                peaks.append(peak)
            print(
                f"{megabytes} MB from {path.name}: {spread(rates, '.0f')} MB/s in "
                f"{max(peaks):.0f} MB, {spread(ratios, '.1f')} times tiktoken"
            )

    letters = bytes(byte for byte in text if 97 <= byte <= 122)[:500_000]
    for megabytes in (1, 4, 16):
        repeat_to(folder / "text.txt", letters, 2 * megabytes)
        seconds, _ = timed(*prepare, folder / "text.txt")
        print(f"One word of {megabytes} MB: {seconds:.2f} s, start-up included")


def bpe_rates(folder, arguments):
    """Our time includes encoding the text and writing the stores, and the library's does not."""
    text, path, size = read_text(arguments.text), folder / "text.txt", 16_000
    repeat_to(path, text, 30 * 10**6 // len(text) + 1)
    settings = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    ours, ratios = [], []
    for _ in range(arguments.rounds):
        seconds, peak = timed("prepare", f"--tokenizer=bpe:{size}", "--out", folder / "bpe", path)
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(vocab_size=size, **settings)
        ratios.append(seconds_of(tokenizer.train, [str(path)], trainer) / seconds)
        ours.append(seconds)
    print(
        f"bpe:{size} on {path.stat().st_size / 1e6:.0f} MB: {spread(ours)} s in {peak:.0f} MB, "
        f"{spread(ratios, '.1f')} times as fast as the tokenizers library"
    )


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
        peak = peak_megabytes(loader.pid)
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


def main():
    parts = {
        "text": text_rates,
        "bpe": bpe_rates,
        "pairs": pair_rates,
        "loader": loader_rates,
    }
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.cases or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
