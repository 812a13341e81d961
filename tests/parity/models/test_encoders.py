"""Sentence encoders against transformers, sentence-transformers and a NumPy xSIM."""

import re
import shlex
import subprocess
import sys
from itertools import combinations, product

import numpy
import pytest
import torch
import yaml
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import (
    AutoModel,
    AutoTokenizer,
    BertConfig,
    BertModel,
    XLMRobertaConfig,
    XLMRobertaForMaskedLM,
)

from harness import MILLRACE, ROOT
from sample_text import HUB, sample_lines
from sentence_pairs import GOLDEN, MODEL, PAIRS, TRAJECTORY, read_store, write_flores
from tokenizer_files import WORDS, write_words_tokenizer
from torch_mexma import NO_TARGET, PADDING, Mexma, adamw, neighbours, pad

XLMR = "FacebookAI/xlm-roberta-base"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
LINES = [*sample_lines(), "Tee " * 700]


def embed(work, model, lines):
    (work / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    work.call("embed", model, "lines.txt", "--out", "x.npy", env=HUB)
    return numpy.load(work / "x.npy")


def our_ids(work, tokenizer, lines):
    (work / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    work.call(
        "prepare",
        "--tokenizer",
        tokenizer,
        "--val-fraction=0",
        "--out=out",
        "--pairs",
        "lines.txt",
        "lines.txt",
        env=HUB,
    )
    return [source for source, _ in read_store(work / "out/train.lmdb")]


def unit(vectors):
    return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)


def xsim_errors(sources, targets, k=4):
    cosines = unit(sources.astype(float)) @ unit(targets.astype(float)).T
    nearest = numpy.argsort(-cosines, axis=1)[:, :k]
    own = numpy.take_along_axis(cosines, nearest, axis=1)
    crowd = (own.mean(axis=1)[:, None] + numpy.sort(cosines, axis=0)[-k:].mean(axis=0)[nearest]) / 2
    rows = numpy.arange(len(sources))
    return int((nearest[rows, (own / crowd).argmax(axis=1)] != rows).sum())


@pytest.mark.parametrize("name", [XLMR, ENGLISH, "google-bert/bert-base-multilingual-cased"])
def test_token_ids(work, name):
    assert our_ids(work, name, LINES) == AutoTokenizer.from_pretrained(name)(LINES).input_ids


def test_tokenizers_in_their_other_forms(work):
    for name, folder in ((XLMR, "json"), (ENGLISH, "words")):
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.save_pretrained(work / folder)
        if folder == "words":
            (work / "words/tokenizer.json").unlink()
            (work / "words/vocab.txt").write_text(
                "\n".join(sorted(tokenizer.vocab, key=tokenizer.vocab.get))
            )
        assert our_ids(work, folder, LINES) == tokenizer(LINES).input_ids
        assert (
            AutoTokenizer.from_pretrained(work / "out")(LINES).input_ids
            == tokenizer(LINES).input_ids
        )


def test_xlm_roberta_as_the_hub_ships_it(work):
    lines = [*LINES[:24], LINES[-1], "It emits <pad> and <mask> at the end.<pad></s>"]
    tokenizer, model = AutoTokenizer.from_pretrained(XLMR), AutoModel.from_pretrained(XLMR)
    with torch.no_grad():
        batches = (tokenizer(line, truncation=True, return_tensors="pt") for line in lines)
        expected = numpy.stack([model(**batch).last_hidden_state[0, 0] for batch in batches])
    found = embed(work, XLMR, lines)
    assert (unit(found) * unit(expected)).sum(axis=1).min() > 0.99999
    assert abs(found - expected).max() < 1e-3


@pytest.mark.parametrize("name", [MULTILINGUAL, ENGLISH])
def test_baselines_embed_and_score_as_in_sentence_transformers(work, name):
    model = SentenceTransformer(name, device="cpu")
    assert abs(embed(work, name, LINES) - model.encode(LINES)).max() < 1e-4
    write_flores(work / "flores")
    scores = work.scores(name, "--flores", "flores", env=HUB)
    german, english = (model.encode(list(side)) for side in zip(*PAIRS, strict=True))
    assert round(scores["xsim/deu_Latn"] * 0.48) == xsim_errors(german, english)


def dense(inputs, outputs, activation, **options):
    return modules.Dense(inputs, outputs, activation_function=activation, **options)


DECLARED = {
    "cls": lambda: ([modules.Pooling(32, "cls"), modules.Dense(32, 19), modules.Normalize()], {}),
    "max": lambda: ([modules.Pooling(32, "max"), modules.Dense(32, 19)], {"truncate_dim": 7}),
    "every-mode": lambda: (
        [modules.Pooling(32, modules.Pooling.POOLING_MODES[::-1], include_prompt=False)],
        {"prompts": {"query": "die Frage: "}, "default_prompt_name": "query"},
    ),
    "several-layers": lambda: (
        [
            modules.Pooling(32),
            dense(32, 50, torch.nn.GELU(), use_residual=True),
            modules.LayerNorm(50),
            modules.Dropout(),
            dense(50, 50, torch.nn.SiLU(), use_residual=True, bias=False),
            modules.Normalize(),
        ],
        {"prompts": {"query": "a"}, "default_prompt_name": "query", "truncate_dim": 20},
    ),
    "relu": lambda: (
        [modules.Pooling(32), dense(32, 9, torch.nn.ReLU()), dense(9, 5, torch.nn.Sigmoid())],
        {},
    ),
}


@pytest.mark.parametrize("case", DECLARED)
def test_each_declared_step_also_after_a_run(mexma, case):
    torch.manual_seed(0)
    parts, options = DECLARED[case]()
    encoder = modules.Transformer(str(MODEL), max_seq_length=20)
    model = SentenceTransformer(modules=[encoder, *parts], device="cpu", **options)
    model.save(str(mexma / "saved"))
    expected = model.encode(LINES)
    assert abs(embed(mexma, "saved", LINES) - expected).max() < 1e-5
    mexma.run("model.init=saved", "train.steps=1", "train.lr=0")
    after = SentenceTransformer(str(mexma / "run/final"), device="cpu")
    assert abs(after.encode(LINES) - expected).max() < 1e-5


def test_a_plain_bert_and_one_that_is_declared_lower_case(mexma):
    shape = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-multilingual-cased")
    BertModel(BertConfig(vocab_size=len(tokenizer), **shape)).save_pretrained(mexma / "plain")
    tokenizer.save_pretrained(mexma / "plain")
    model = SentenceTransformer(str(mexma / "plain"), device="cpu")
    assert abs(embed(mexma, "plain", LINES) - model.encode(LINES)).max() < 1e-5
    model.save(str(mexma / "lower"))
    (mexma / "lower/sentence_bert_config.json").write_text('{"do_lower_case": true}')
    lowered = SentenceTransformer(str(mexma / "lower"), device="cpu").encode(LINES)
    assert (
        abs(embed(mexma, "lower", LINES) - lowered).max()
        < 1e-5
        < abs(model.encode(LINES) - lowered).max()
    )


def test_a_word_list_is_saved_with_its_special_tokens(work):
    write_words_tokenizer(work / "words")
    ids = our_ids(work, "words", ["Mill mills [MASK].", "river"])
    saved = AutoTokenizer.from_pretrained(work / "out")
    assert saved(["Mill mills [MASK].", "river"]).input_ids == ids
    assert saved(["Mill", "river river"], padding=True).input_ids[0] == [2, 6, 3, 0]
    assert (len(saved), saved.mask_token_id) == (len(WORDS), 4)


def test_a_checkpoint_from_scratch_opens_in_both_libraries(mexma):
    mexma.run(
        "model.init=null", "data.tokenizer=unigram:150", "model.width=24", "model.head_layers=1"
    )
    folder = str(mexma / "run/final")
    model, report = AutoModel.from_pretrained(
        folder, add_pooling_layer=False, output_loading_info=True
    )
    assert type(model).__name__ == "XLMRobertaModel"
    assert not any(report.values()), report
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert our_ids(mexma, folder, LINES) == tokenizer(LINES).input_ids
    assert model(**tokenizer(LINES[-1], truncation=True, return_tensors="pt"))[0].shape[1] == 512
    assert (
        abs(
            embed(mexma, folder, LINES) - SentenceTransformer(folder, device="cpu").encode(LINES)
        ).max()
        < 1e-4
    )


def clipped_gradients(model, batch, weights, seconds):
    model.zero_grad()
    terms = model(*batch, weights, seconds)
    terms["loss"].backward()
    return terms | {"grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1.2)}


def break_ties(model, batch, weights, norm):
    """KoLeo's gradient jumps where two neighbours are equally near, and float32 may take either."""
    choices = []
    for clean, *_ in batch:
        nearest = neighbours(model.embed(clean))[1].values
        tied = (nearest[:, 0] - nearest[:, 1] < 3e-6).nonzero().flatten().tolist()
        choices.append([rows for n in range(len(tied) + 1) for rows in combinations(tied, n)])
    return min(
        product(*choices),
        key=lambda rows: abs(clipped_gradients(model, batch, weights, rows)["grad_norm"] - norm),
    )


@pytest.mark.parametrize("options", [(), ("model.pooler=true", "model.head_dense=2")])
def test_ten_steps_from_a_masked_language_model(mexma, options):
    # Enough logits for the loss to go in several chunks.
    shape = {
        "hidden_size": 39,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "intermediate_size": 50,
    }
    config = XLMRobertaConfig(vocab_size=12007, initializer_range=0.1, **shape)
    torch.manual_seed(0)
    XLMRobertaForMaskedLM(config).save_pretrained(mexma / "init")
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(mexma / "init")
    settings = (
        *TRAJECTORY,
        *options,
        "model.init=init",
        "model.dropout=0",
        "model.head_layers=2",
        "model.head_heads=13",
        "model.head_ffn=31",
        "train.batch=16",
        "loss.cls=2",
        "loss.koleo=0.1",
        "train.freeze_steps=0",
    )
    mexma.run(*settings, "run.dir=start", "train.steps=1", "train.lr=0")
    mexma.run(*settings, "train.steps=10")

    resolved = yaml.safe_load((mexma / "run/pipeline.yaml").read_text())
    model = Mexma(mexma / "start/final").double()
    optimizer = adamw(model, resolved["train"])
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for step in range(10):
        sides = (
            tokenizer(list(side)).input_ids
            for side in zip(*PAIRS[step % 3 * 16 :][:16], strict=True)
        )
        batch = [(pad(rows, PADDING), pad(rows, PADDING), pad(rows, NO_TARGET)) for rows in sides]
        norm = mexma.series("train/grad_norm")[step + 1]
        seconds = break_ties(model, batch, resolved["loss"], norm)
        terms = clipped_gradients(model, batch, resolved["loss"], seconds)
        optimizer.step()
        for name, value in terms.items():
            assert mexma.series(f"train/{name}")[step + 1] == pytest.approx(
                value.item(), rel=1e-4
            ), name


def test_the_manuals_line_for_data_sets(work):
    data = Dataset.from_dict(dict(zip(("src", "trg"), zip(*PAIRS, strict=True), strict=True)))
    (work / "owner/pairs").mkdir(parents=True)
    data.to_parquet(work / "owner/pairs/train.parquet")
    prepare = ("prepare", "--tokenizer", MODEL, "--out")
    work.call(*prepare, "expected", GOLDEN / "pairs.csv")
    lines = re.findall(
        r"^    (python -c .*) \|$", (ROOT / "docs/data.md").read_text(), re.MULTILINE
    )
    assert len(lines) == 1
    for line in lines:
        second = shlex.join(map(str, (MILLRACE, *prepare, "out", "-")))
        command = f"{line.replace('python', sys.executable, 1)} | {second}"
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=work.path,
            check=True,
            env={"HF_HOME": str(work / "home"), "HF_HUB_OFFLINE": "1", "PATH": "/usr/bin:/bin"},
        )
        assert read_store(work / "out/train.lmdb") == read_store(work / "expected/train.lmdb")
