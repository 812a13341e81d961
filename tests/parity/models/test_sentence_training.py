"""Ten steps of each objective for encoders, against sentence-transformers' own losses."""

import numpy
import pytest
import torch
import yaml
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer import losses, modules
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModel, AutoTokenizer

from hf_decoders import make_decoder
from sample_text import HUB
from sentence_pairs import MODEL, PAIRS, TRAJECTORY, write_pairs
from torch_mexma import NO_TARGET, PADDING, Mexma, adamw, pad

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
# Some sentences are cut, but no two to the same tokens, which would make them repeats.
STEPS, BATCH, LONGEST = 10, 8, 40
# Each negative is a target that has lost its first word.
ROWS = [(source, target, target.split(" ", 1)[-1] + "?") for source, target in PAIRS]
PROMPTS = {"query": "die Frage: ", "passage": "the text is "}
TRAINING = (
    "model.kind=auto",
    "model.init=base",
    "model.dropout=0",
    "data.train=rows.csv",
    "data.order=sequential",
    f"train.steps={STEPS}",
    f"train.batch={BATCH}",
    "eval.every=0",
)
SPLIT = ("train.batch=2", "train.accumulate=2", "run.ranks=2", "run.threads=1")


def encoder(*parts, folder=MODEL, **options):
    first = modules.Transformer(str(folder), max_seq_length=LONGEST)
    return SentenceTransformer(modules=[first, *parts], device="cpu", **options)


def mean_pooled(_):
    return encoder(modules.Pooling(32))


def with_every_module(_):
    return encoder(
        modules.Pooling(32, ("max", "weightedmean", "cls"), include_prompt=False),
        modules.Dense(96, 40, use_residual=True),
        modules.LayerNorm(40),
        modules.Dense(40, 40, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
        prompts=PROMPTS,
        default_prompt_name="query",
    )


def roberta(work):
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model("roberta", intermediate_size=24, initializer_range=0.2, **shape)
    AutoModel.from_config(config).save_pretrained(work / "plain")
    AutoTokenizer.from_pretrained("FacebookAI/roberta-base").save_pretrained(work / "plain")
    return encoder(modules.Pooling(16), folder=work / "plain")


def qwen3(work):
    """As Qwen3-Embedding is shipped: with no head, and with an end token after each text."""
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base", padding_side="left")
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    tokenizer.backend_tokenizer.save(str(work / "tokenizer.json"))
    decoder = make_decoder(work / "decoder", "qwen3", vocab_size=len(tokenizer), hidden_size=18)
    decoder.model.save_pretrained(work / "plain")
    (work / "tokenizer.json").rename(work / "plain/tokenizer.json")
    (work / "plain/tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "</s>"}'
    )
    pooling = modules.Pooling(18, "lasttoken")
    return encoder(pooling, modules.Normalize(), folder=work / "plain", prompts=PROMPTS)


def both_directions(model, **options):
    directions = ("query_to_doc", "doc_to_query")
    return losses.MultipleNegativesRankingLoss(
        model, directions=directions, partition_mode="per_direction", **options
    )


def with_margin(queries, documents):
    return util.cos_sim(queries, documents) - 0.3 * torch.eye(len(queries), len(documents))


def train_both(work, make_model, settings):
    """Runs ours, and returns the peer's model with its optimizer."""
    torch.manual_seed(0)
    model = make_model(work)
    model.save(str(work / "base"))
    write_pairs(work / "rows.csv", ROWS, ("src", "trg", "hard"))
    work.run(*TRAINING, *settings, env=HUB)
    resolved = yaml.safe_load((work / "run/pipeline.yaml").read_text())
    return model.double().eval(), adamw(model, resolved["train"])


def columns_of(step):
    first = step * BATCH % len(ROWS)
    return [list(column) for column in zip(*ROWS[first : first + BATCH], strict=True)]


def assert_follows(work, model, optimizer, loss_at):
    worst = 0
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_at(step)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.2)
        optimizer.step()
        for name, value in (("loss", loss), ("grad_norm", norm)):
            worst = max(worst, abs(work.series(f"train/{name}")[step + 1] / value.item() - 1))
    print("losses and norms", worst)
    assert worst < 1e-4

    lines = [sentence for pair in PAIRS for sentence in pair]
    (work / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    work.call("embed", "run/final", "lines.txt", "--out", "x.npy")
    ours = numpy.load(work / "x.npy")
    opened = SentenceTransformer(str(work / "run/final"), device="cpu").encode(lines)
    print("embeddings", abs(opened - ours).max())
    assert abs(opened - ours).max() < 1e-5
    assert abs(model.encode(lines) - ours).max() < 1e-3
    assert (
        abs(SentenceTransformer(str(work / "base"), device="cpu").encode(lines) - ours).max() > 0.01
    )


CONTRASTIVE = {
    "mean": (mean_pooled, (), both_directions, ("", "")),
    "margin": (
        mean_pooled,
        ("loss.margin=0.3", "loss.scale=10", "data.negative_column=hard", *SPLIT),
        lambda model: both_directions(model, scale=10, similarity_fct=with_margin),
        ("", "", ""),
    ),
    "modules": (
        with_every_module,
        ("loss.widths=[16,4]", "data.negative_column=hard", "data.trg_prompt=passage", *SPLIT),
        lambda model: losses.MatryoshkaLoss(model, both_directions(model), [40, 16, 4]),
        (PROMPTS["query"], PROMPTS["passage"], PROMPTS["passage"]),
    ),
    "roberta": (roberta, (), both_directions, ("", "")),
    "qwen3": (
        qwen3,
        ("data.src_prompt=query", "train.batch=4", "train.accumulate=2"),
        both_directions,
        (PROMPTS["query"], ""),
    ),
}


@pytest.mark.parametrize("case", CONTRASTIVE)
def test_contrastive_steps(mexma, case):
    make_model, settings, make_loss, prompts = CONTRASTIVE[case]
    model, optimizer = train_both(mexma, make_model, ("train.objective=contrastive", *settings))
    loss = make_loss(model)

    def loss_at(step):
        columns = zip(columns_of(step), prompts, strict=False)
        return loss([model.preprocess(texts, prompt=prompt) for texts, prompt in columns], None)

    assert_follows(mexma, model, optimizer, loss_at)


def test_a_language_model_with_no_padding_token_becomes_an_encoder_that_opens(mexma):
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    decoder = make_decoder(
        mexma / "decoder", "qwen3", vocab_size=len(tokenizer), tie_word_embeddings=False
    )
    decoder.to(torch.bfloat16).save_pretrained(mexma / "base", max_shard_size="1MB")
    tokenizer.backend_tokenizer.post_processor = None
    tokenizer.backend_tokenizer.save(str(mexma / "base/tokenizer.json"))
    (mexma / "base/tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}'
    )
    write_pairs(mexma / "rows.csv", PAIRS)
    mexma.run(*TRAINING, "train.objective=contrastive", "train.steps=2")
    lines = [source for source, _ in PAIRS[:6]]
    mexma.call("embed", "run/final", "-", "--out=x.npy", feed="\n".join(lines).encode())
    opened = SentenceTransformer(str(mexma / "run/final"), device="cpu").encode(lines)
    assert abs(opened - numpy.load(mexma / "x.npy")).max() < 1e-5


def test_distilling_a_teacher_with_another_tokenizer(mexma):
    settings = ("train.objective=distill", f"train.teacher={ENGLISH}", *SPLIT)
    model, optimizer = train_both(
        mexma, lambda _: encoder(modules.Pooling(32), modules.Dense(32, 384)), settings
    )
    teacher = SentenceTransformer(ENGLISH, device="cpu")
    # Like the student, it sees no more than data.seq_len tokens.
    teacher.max_seq_length = LONGEST

    def loss_at(step):
        sides = columns_of(step)[:2]
        labels = teacher.encode(sides[1], convert_to_tensor=True).double()
        return losses.MSELoss(model)([model.preprocess(texts) for texts in sides], labels)

    assert_follows(mexma, model, optimizer, loss_at)


def test_distilling_the_base_itself_from_the_sources(mexma):
    settings = ("train.objective=distill", "train.teacher_side=src")
    model, optimizer = train_both(mexma, with_every_module, settings)
    teacher = SentenceTransformer(str(mexma / "base"), device="cpu")

    def loss_at(step):
        sides = columns_of(step)[:2]
        labels = teacher.encode(sides[0], convert_to_tensor=True).double()
        features = [model.preprocess(texts, prompt=PROMPTS["query"]) for texts in sides]
        return losses.MSELoss(model)(features, labels)

    assert_follows(mexma, model, optimizer, loss_at)


class PooledMexma(Mexma):
    """The head takes the mean of the tokens, and the other losses a dense layer of that."""

    def __init__(self, folder):
        super().__init__(folder)
        self.dense = modules.Dense.load(str(folder / "2_Dense"))

    def pool(self, ids):
        weights = (ids != PADDING)[..., None]
        return (self.encode(ids) * weights).sum(1) / weights.sum(1)

    def modules_on(self, pooled):
        return self.dense({"sentence_embedding": pooled})["sentence_embedding"]


def test_mexma_through_a_bases_modules_with_a_frozen_start_and_a_contrastive_term(mexma):
    torch.manual_seed(0)
    encoder(modules.Pooling(32), modules.Dense(32, 19)).save(str(mexma / "base"))
    head = ("model.head_layers=1", "model.head_ffn=31", "loss.koleo=0", "loss.contrastive=0.5")
    settings = (*TRAINING, *TRAJECTORY, *head, "train.batch=4", "train.accumulate=2")
    write_pairs(mexma / "rows.csv", PAIRS)
    mexma.run(*settings, "run.dir=start", "train.steps=1", "train.lr=0")
    mexma.run(*settings)

    resolved = yaml.safe_load((mexma / "run/pipeline.yaml").read_text())
    assert resolved["train"]["freeze_steps"] == STEPS // 2
    model = PooledMexma(mexma / "start/final").double()
    optimizer = adamw(model, resolved["train"])
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for step in range(STEPS):
        for part in (model.encoder, model.dense):
            part.requires_grad_(step >= STEPS // 2)
        sides = [
            tokenizer(s, truncation=True, max_length=LONGEST).input_ids
            for s in columns_of(step)[:2]
        ]
        batch = [(pad(rows, PADDING), pad(rows, PADDING), pad(rows, NO_TARGET)) for rows in sides]
        optimizer.zero_grad()
        terms = model(*batch, resolved["loss"])
        embeddings = [model.embed(side[0]) for side in batch]
        terms["contrastive_loss"] = both_directions(None).compute_loss_from_embeddings(
            embeddings, None
        )
        terms["loss"] = terms["loss"] + 0.5 * terms["contrastive_loss"]
        terms["loss"].backward()
        terms["grad_norm"] = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.2)
        optimizer.step()
        del terms["koleo_loss"]
        for name, value in terms.items():
            found = mexma.series(f"train/{name}")[step + 1]
            assert found == pytest.approx(value.item(), rel=1e-4), (name, step)
