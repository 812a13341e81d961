"""Ids against the tokenizers library, and against transformers where other files have a say."""

import json
import os
import random

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

from harness import read_tokens
from sample_text import sample_lines
from tokenizer_families import ADDED, FAMILIES, PUBLISHED, family, llama2, random_text, tokenize

SEED = int(os.environ.get("MILLRACE_TEST_SEED", "0"))


def texts(count, parts):
    generator = random.Random(SEED)
    return [random_text(generator, generator.randint(1, parts)) for _ in range(count)]


def assert_same_ids(tokenizer, path, samples, decodes=True):
    """Returns the number of cuts."""
    tokenizer.save(str(path))
    tokenizer = Tokenizer.from_file(str(path))
    rows = tokenize(path, samples)
    for text, (whole, blocks, _, decoded) in zip(samples, rows, strict=True):
        assert whole == tokenizer.encode(text).ids, ascii(text)
        assert blocks == whole, ascii(text)
        bare = tokenizer.encode(text, add_special_tokens=False).ids
        expected = tokenizer.decode(bare, skip_special_tokens=False)
        # The library turns the ü of an added token into the byte that it would spell.
        if decodes and "\ufffd" not in expected:
            assert decoded == expected, ascii(text)
    return sum(cuts for _, _, cuts, _ in rows)


@pytest.mark.parametrize("name", FAMILIES)
def test_random_text_whole_and_in_blocks(tmp_path, name):
    tokenizer = family(name)
    tokenizer.add_tokens(ADDED)
    cuts = assert_same_ids(tokenizer, tmp_path / "t.json", texts(1500, 12) + texts(30, 3000))
    assert cuts > 300


NORMALIZERS = [
    *(normalizers.NFC(), normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD()),
    normalizers.Lowercase(),
    normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()]),
    normalizers.Strip(),
    normalizers.Strip(left=False),
    normalizers.Replace(Regex(" {2,}"), "▁"),
    normalizers.BertNormalizer(False, False, True, False),
]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENIZERS = [
    pre_tokenizers.Whitespace(),
    pre_tokenizers.Digits(),
    pre_tokenizers.Metaspace(prepend_scheme="never"),
    pre_tokenizers.Split(Regex(r"\p{Han}+|\w+"), "isolated"),
    pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel()]),
    pre_tokenizers.Sequence([pre_tokenizers.ByteLevel(False), pre_tokenizers.Digits(True)]),
    *(pre_tokenizers.Punctuation(behavior) for behavior in BEHAVIORS),
    *(pre_tokenizers.Split(" ", way, invert) for way in BEHAVIORS for invert in (False, True)),
]


def test_each_other_step_and_model(tmp_path):
    makers = [
        (lambda: models.BPE(unk_token="?"), trainers.BpeTrainer, {}),
        (lambda: models.BPE(unk_token="?", fuse_unk=True), trainers.BpeTrainer, {}),
        (lambda: models.WordPiece(unk_token="?"), trainers.WordPieceTrainer, {}),
        (models.Unigram, trainers.UnigramTrainer, {"unk_token": "?"}),
        (models.BPE, trainers.BpeTrainer, {}),
    ]
    samples = texts(200, 12) + texts(2, 1000)
    for i, splitter in enumerate(PRE_TOKENIZERS):
        model, trainer, options = makers[i % len(makers)]
        tokenizer = Tokenizer(model())
        tokenizer.normalizer, tokenizer.pre_tokenizer = NORMALIZERS[i % len(NORMALIZERS)], splitter
        if "ByteLevel" in str(splitter):
            tokenizer.decoder = decoders.ByteLevel()
        options |= {"vocab_size": 1500, "special_tokens": ["?"], "show_progress": False}
        tokenizer.train_from_iterator(samples[:100] + sample_lines(), trainer(**options))
        tokenizer.add_tokens(ADDED[:-1])
        print(splitter, tokenizer.normalizer)
        assert_same_ids(tokenizer, tmp_path / "t.json", samples)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "llama3", "qwen"])
def test_prepare_frames_each_document_and_cuts_a_long_one(work, name):
    tokenizer = family(name)
    tokenizer.add_tokens(ADDED)
    tokenizer.save(str(work / "t.json"))
    long, *short = (text.replace("\0", "") for text in texts(1, 200_000) + texts(300, 12))
    (work / "long.txt").write_bytes(f"Start {long}".encode())
    (work / "short.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in short))
    work.call(
        "prepare", "--tokenizer=t.json", "--out=out", "--val-fraction=0", "long.txt", "short.jsonl"
    )
    saved = AutoTokenizer.from_pretrained(work / "out")
    documents = [f"Start {long}", *filter(None, short)]
    expected = [
        id for text in documents for id in (*tokenizer.encode(text).ids, saved.eos_token_id)
    ]
    assert read_tokens(work / "out/train.bin") == expected[:-1]
    assert len(saved) == tokenizer.get_vocab_size()
    assert saved(short).input_ids == [tokenizer.encode(text).ids for text in short]


def options(content, **flags):
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"content": content, **plain, **flags}


OLDER = ["vocab.json", "merges.txt", "vocab.txt", "sentencepiece.bpe.model"]
SETTINGS = {
    "prefix-space": ("gpt2", ["tokenizer.json"], {"add_prefix_space": True}, {}),
    "new-pad": ("gpt2", ["tokenizer.json"], {"pad_token": "<left>", "eos_token": "</s>"}, {}),
    "split-specials": ("gpt2", ["tokenizer.json"], {"split_special_tokens": True}, {}),
    "older-bos": ("gpt2", OLDER, {"add_bos_token": True}, {}),
    "older-added": (
        "gpt2",
        OLDER,
        {},
        {
            "added_tokens.json": {"<think>": 50258, "<|turn|>": 50257, "<right>": 50259},
            "special_tokens_map.json": {
                "eos_token": "<|turn|>",
                "sep_token": options("<left>", lstrip=True),
                "additional_special_tokens": ["<|im_end|>"],
            },
        },
    ),
    "older-qwen": ("gpt2", OLDER, {"tokenizer_class": "Qwen2Tokenizer"}, {}),
    "older-roberta": ("roberta", OLDER, {"tokenizer_class": "RobertaTokenizer"}, {}),
    "decoder": (
        "roberta",
        ["tokenizer.json"],
        {
            "tokenizer_class": "RobertaTokenizerFast",
            "added_tokens_decoder": {
                "50264": options("<mask>", rstrip=True, special=True),
                "50265": options("<think>", special=False),
            },
        },
        {"special_tokens_map.json": {"pad_token": "<left>"}},
    ),
    "cased": ("bert", ["tokenizer.json"], {"do_lower_case": False, "strip_accents": True}, {}),
    "lowered": ("bert-cased", ["tokenizer.json"], {"tokenize_chinese_chars": False}, {}),
    "as-the-file-is": (
        "bert-cased",
        ["tokenizer.json"],
        {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True},
        {},
    ),
    "older-bert": ("bert", OLDER, {}, {"added_tokens.json": {"water wheel": 30522}}),
    "older-xlm-r": ("xlm-r", OLDER, {}, {}),
    "no-prefix": ("xlm-r", ["tokenizer.json"], {"add_prefix_space": False}, {}),
}
CLASSES = {"gpt2": "GPT2", "roberta": "Roberta", "xlm-r": "XLMRoberta"}


@pytest.mark.parametrize("case", SETTINGS)
def test_settings_in_the_other_files_and_in_those_that_we_save(work, case):
    name, files, config, others = SETTINGS[case]
    source = snapshot_download(PUBLISHED[name], allow_patterns=files)
    (work / "t").mkdir()
    for file in set(files) & set(os.listdir(source)):
        (work / "t" / file).symlink_to(f"{source}/{file}")
    config = {"tokenizer_class": CLASSES.get(name, "Bert") + "Tokenizer", **config}
    for file, content in {"tokenizer_config.json": config, **others}.items():
        (work / "t" / file).write_text(json.dumps(content))
    samples, theirs = texts(400, 12), AutoTokenizer.from_pretrained(work / "t")
    expected = theirs(samples).input_ids
    assert [row[0] for row in tokenize(work / "t", samples)] == expected

    inputs = ("text.txt",) if name == "gpt2" else ("--pairs", "text.txt", "text.txt")
    work.call("prepare", "--tokenizer=t", "--out=out", "--val-fraction=0", *inputs)
    saved = AutoTokenizer.from_pretrained(work / "out")
    assert (len(saved), saved(samples).input_ids) == (len(theirs), expected)
    assert saved.eos_token_id == theirs.eos_token_id
    assert [row[0] for row in tokenize(work / "out", samples)] == expected


def test_llama_without_its_prefix_space(tmp_path):
    llama2(newer=True).save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    samples = texts(200, 12)
    expected = AutoTokenizer.from_pretrained(tmp_path)(samples).input_ids
    assert [row[0] for row in tokenize(tmp_path, samples)] == expected


def test_a_trained_bpe_has_the_merges_of_the_library(work):
    documents = [text.replace("<|endoftext|>", "") for text in texts(40, 3000)]
    (work / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in documents))
    work.call("prepare", "--tokenizer=bpe:3000", "--out=out", "--val-fraction=0", "in.jsonl")
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer, theirs.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2999, initial_alphabet=alphabet, show_progress=False)
    theirs.train_from_iterator(documents, trainer)
    theirs.add_special_tokens(["<|endoftext|>"])

    ours = AutoTokenizer.from_pretrained(work / "out")
    assert (len(ours), ours.eos_token_id) == (3000, 2999)
    assert ours.get_vocab() == theirs.get_vocab()
    assert read_tokens(work / "out/train.bin") == theirs.encode("<|endoftext|>".join(documents)).ids
