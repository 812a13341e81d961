"""The benchmarks' data: the real corpus where one is named, or a stand-in that Debian has."""

import json
import random
import subprocess
from pathlib import Path

from measuring import MILLRACE, PIPELINES

SHAKESPEARE_BYTES = 1_115_394


def read_text(path):
    """The stand-in is as much of Debian's fortunes as Tiny Shakespeare, in as many characters."""
    if path:
        return path.read_bytes()
    files = sorted(p for p in Path("/usr/share/games/fortunes").iterdir() if not p.suffix)
    text = b"".join(path.read_bytes() for path in files)
    common = sorted(range(128), key=text.count)[-65:]
    return bytes(byte for byte in text if byte in common)[:SHAKESPEARE_BYTES]


def read_english(tatoeba):
    """The distinct English lines of that folder and of those beside it, in a fixed random order."""
    if not tatoeba:
        return read_text(None)
    files = tatoeba.resolve().parent.glob("*-eng/train.eng")
    lines = sorted({line for path in files for line in path.read_bytes().splitlines()})
    random.Random(0).shuffle(lines)
    return b"\n".join([*lines, b""])


def prepare_text(text, folder, tokenizer="char", val_fraction=0.1):
    """Returns the settings that name the token files."""
    command = [MILLRACE, "prepare", "--tokenizer", tokenizer, "--out", folder]
    command += ["--val-fraction", str(val_fraction), "-"]
    subprocess.run(command, input=text, check=True, capture_output=True)
    return [f"data.{split}={folder}/{split}.bin" for split in ("train", "val")]


def read_splits(tatoeba, most=20_000):
    """Training and test pairs, as lines with a tab."""
    if not tatoeba:
        lines = subprocess.check_output([PIPELINES / "demo/catalogues", "de"], text=True).split(
            "\n"
        )
        return lines[1001:-1], lines[1:1001]
    sides = {
        s: [(tatoeba / f"{s}.{name}").read_text().split("\n")[:-1] for name in ("nld", "eng")]
        for s in ("train", "test")
    }
    train, test = (["\t".join(pair) for pair in zip(*sides[s], strict=True)] for s in sides)
    return train[:most], test


def write_pairs(lines, path):
    path.write_text("\n".join(["src\ttrg", *lines, ""]))
    return path


def read_sentences(flores):
    if not flores:
        return [line.split("\t")[0] for line in read_splits(None)[0][:2000]]
    files = (flores / f"dev/{language}.dev" for language in ("eng_Latn", "deu_Latn"))
    return [line for path in files for line in path.read_text().split("\n")[:-1]]


def read_conversations(path):
    """In a fixed random order. The stand-in answers each of Debian's fortunes with the next."""
    if path:
        rows = [json.loads(line)["messages"] for line in path.read_text().split("\n") if line]
    else:
        texts = Path("/usr/share/games/fortunes/computers").read_text().split("\n%\n")
        pairs = zip(texts[::2], texts[1::2], strict=False)
        rows = [
            [{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b in pairs
        ]
    return random.Random(0).sample(rows, len(rows))
