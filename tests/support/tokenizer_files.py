"""Small tokenizers whose ids a test can write down, and `prepare` under them."""

import json

from harness import read_tokens

VISIBLE = [b for b in range(33, 256) if not 127 <= b <= 160 and b != 173]
HIDDEN = [b for b in range(256) if b not in VISIBLE]
# As GPT-2 spells bytes. A byte's id is its value.
BYTES = {chr(b) if b in VISIBLE else chr(256 + HIDDEN.index(b)): b for b in range(256)}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
END = 256
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "mill", "Mill", "river", "##s", '"', "."]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def added(content, **options):
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"content": content, "special": True, **plain, **options}


def write_bytes_tokenizer(folder, tokens=None, config=None, **steps):
    """With no merges. The added tokens follow the bytes, and by default are the end of text."""
    tokens = [added("<|endoftext|>")] if tokens is None else tokens
    content = {
        "added_tokens": [{"id": END + i, **token} for i, token in enumerate(tokens)],
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": BYTES, "merges": []},
    }
    write_json(folder / "tokenizer.json", content | steps)
    if config is not None:
        write_json(folder / "tokenizer_config.json", config)


def write_words_tokenizer(folder, **config):
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False, **config})
    (folder / "vocab.txt").write_text("\n".join(WORDS))


def preparing(*arguments, tokenizer="bytes"):
    return ("prepare", "--tokenizer", tokenizer, "--out=out", "--val-fraction=0", *arguments)


def ids_of(work, *arguments, tokenizer="bytes", **options):
    work.call(*preparing(*arguments, tokenizer=tokenizer), **options)
    return read_tokens(work / "out/train.bin")


def documents_of(work, *arguments, **options):
    """Under the tokenizer of bytes."""
    text = b"".join(
        b"\xff" if i == END else bytes([i]) for i in ids_of(work, *arguments, **options)
    )
    return [document.decode() for document in text.split(b"\xff")]
