"""A tokenizer of each family, and random text that tries them.

Llama's and Qwen's own files need a licence or an account, so those are trained here, with the steps
of the published ones.
"""

# ruff: noqa: RUF001

import json
import subprocess

from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from harness import BUILD
from sample_text import sample_lines

PUBLISHED = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "bert-cased": "google-bert/bert-base-multilingual-cased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED = [
    AddedToken("<|turn|>", special=True),
    AddedToken("<left>", lstrip=True, special=True),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("<think>", normalized=False),
    AddedToken("<think>ing", normalized=False),
    AddedToken("Mühle", single_word=True),
    AddedToken("water wheel"),
    AddedToken("\n\n\n", normalized=False),
]
BITS = [
    *" \t\n\r\x0b\x0c\x1c\x85\xa0\u180e\u2003\u2028\u200b\u200d\u3000\ufeff\ufffd\x00\x01\xad▁_",
    *("  ", "\n\n", "\r\n", " " * 9, "'s", "'S", "'LL", "'ſ", "'", "1234567", "²", "٣", "..."),
    *("e\u0301", "\u0301", "a\u0323\u0307", "İ", "ΟΔΟΣ", "ẞ", "ǅ", "ｶﾞ", "ﾊﾟ", "ﬁ", "한", "Å", "Ⓐ"),
    *("<s>", "</s>", "<unk>", "<mask>", "[MASK]", "[SEP]", "<|endoftext|>", "<|im_end|>", "<|"),
    *("MÜHLE", "mühle", "Water Wheel", "<0x41>", "##s"),
    *(token.content for token in ADDED),
]
# The libraries differ in their Unicode versions, and none since 9 has changed these blocks.
BLOCKS = [(0x20, 0x24F), (0x370, 0x52F), (0x900, 0x97F), (0x3040, 0x30FF), (0x4E00, 0x9FA5)]
BLOCKS += [(0xAC00, 0xD7A3), (0x1F600, 0x1F64F), (0xFF01, 0xFF9F)]


def random_text(random, parts):
    words = " ".join(sample_lines()).split()

    def part():
        kind = random.random()
        if kind < 0.5:
            return random.choice(words) + " "
        return random.choice(BITS) if kind < 0.85 else chr(random.randint(*random.choice(BLOCKS)))

    return "".join(part() for _ in range(parts))


def trained(tokenizer, **options):
    lines = [*sample_lines(), "    indented\n\n  twice.\n\n1234 5678"] * 3
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(show_progress=False, **options))
    return tokenizer


def byte_level(digits, specials, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS % digits), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trained(tokenizer, vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.add_special_tokens(specials)
    return tokenizer


def with_start(tokenizer, token):
    ids = [(token, tokenizer.token_to_id(token))]
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=ids)


def llama3():
    tokenizer = byte_level("{1,3}", ["<|begin_of_text|>", "<|end_of_text|>"], ignore_merges=True)
    # Tokens that no merge leads to are what ignore_merges is for.
    content = json.loads(tokenizer.to_str())
    del content["model"]["merges"][::5]
    tokenizer = Tokenizer.from_str(json.dumps(content))
    start = with_start(tokenizer, "<|begin_of_text|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    return tokenizer


def qwen():
    tokenizer = byte_level("", ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def llama2(newer=False, across_words=False):
    """Older files mark spaces in the normalizer, and newer ones in the pre-tokenizer."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=not across_words)
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    content = json.loads(trained(tokenizer, vocab_size=1500, special_tokens=specials).to_str())
    del content["added_tokens"][3:]
    tokenizer = Tokenizer.from_str(json.dumps(content))
    tokenizer.pre_tokenizer = None
    if newer:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer.post_processor = with_start(tokenizer, "<s>")
    return tokenizer


MADE = {
    "llama2": llama2,
    "llama2-newer": lambda: llama2(newer=True),
    "llama2-across-words": lambda: llama2(across_words=True),
    "llama3": llama3,
    "qwen": qwen,
}
FAMILIES = [*PUBLISHED, *MADE]


def family(name):
    if name in MADE:
        return MADE[name]()
    return Tokenizer.from_file(hf_hub_download(PUBLISHED[name], "tokenizer.json"))


def tokenize(path, texts):
    """For each text: its ids, those from blocks, the number of cuts, and the decoded text."""
    result = subprocess.run(
        [BUILD / "tests/parity/models/tokenize", path],
        input="".join(json.dumps(text) + "\n" for text in texts),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(rows) == len(texts) > 0
    return rows
