"""`mine`, `score`, `eval --mine` and `xsim` against the whole matrix of cosines in NumPy."""

import csv
import io
import json
import random
import re

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from harness import Workspace, nonempty
from sentence_pairs import MODEL, PAIRS, write_pairs

MARGINS = {"ratio": np.divide, "distance": np.subtract, "absolute": lambda cosine, _: cosine}
# Six decimals are printed, of cosines in float32.
CLOSE = 2e-6


def unit(vectors):
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Reference:
    def __init__(self, sources, targets, margin="ratio", k=4):
        cosines = unit(sources) @ unit(targets).T
        ways = (cosines, cosines.T)
        nearest = [np.argpartition(-way, k)[:, :k] for way in ways]
        means = [np.take_along_axis(*both, 1).mean(1) for both in zip(ways, nearest, strict=True)]
        self.scores = MARGINS[margin](cosines, (means[0][:, None] + means[1]) / 2)
        self.forward, self.backward = (
            [int(rows[line[rows].argmax()]) for line, rows in zip(scores, lists, strict=True)]
            for scores, lists in zip((self.scores, self.scores.T), nearest, strict=True)
        )

    def mine(self, retrieval):
        forward = set(enumerate(self.forward))
        backward = {(i, j) for j, i in enumerate(self.backward)}
        pairs = {"forward": forward, "intersection": forward & backward, "max": forward | backward}
        kept, sources, targets = [], set(), set()
        for i, j in sorted(pairs[retrieval], key=lambda pair: -self.scores[pair]):
            if retrieval != "max" or not (i in sources or j in targets):
                kept.append((i, j))
                sources.add(i)
                targets.add(j)
        return kept


def save_encoder(folder, sample):
    """Whitened, since the golden encoder's cosines lie too close for float32 to rank them."""
    parts = [modules.Transformer(str(MODEL)), modules.Pooling(32)]
    vectors = SentenceTransformer(modules=parts, device="cpu").encode(
        sample, convert_to_tensor=True
    )
    mean = vectors.mean(0)
    _, lengths, axes = torch.linalg.svd(vectors - mean, full_matrices=False)
    weight = axes[:24] / lengths[:24, None]
    dense = modules.Dense(32, 24, activation_function=torch.nn.Identity())
    dense.linear.load_state_dict({"weight": weight, "bias": -weight @ mean})
    SentenceTransformer(modules=[*parts, dense], device="cpu").save(
        str(folder), create_model_card=False
    )


class Corpus:
    """Over two tiles a side. A "translation" is its source with a word changed."""

    def __init__(self, work):
        self.work, chance = work, random.Random(1)
        words = sorted(set(re.findall(r"[a-zA-Z]+", " ".join(map(" ".join, PAIRS)))))
        drawn = [" ".join(chance.choices(words, k=chance.randint(4, 9))) for _ in range(3300)]
        self.gold = [(s, f"{s.rpartition(' ')[0]} {chance.choice(words)}") for s in drawn[:1500]]
        sources, targets = zip(*self.gold, strict=True)
        self.sides = [[*sources, *drawn[1500:2200]], [*targets, *drawn[2200:]]]
        self.vectors = []
        save_encoder(work / "model", drawn[:300])
        for name, side in zip(("src", "trg"), self.sides, strict=True):
            chance.shuffle(side)
            (work / name).write_text("\n".join(side))
            work.call("embed", "model", name, "--device=cpu", "--out=x.npy")
            self.vectors.append(np.load(work / "x.npy"))
            lines = [*side, *chance.choices(side[:20], k=300), ""]
            (work / name).write_text("\n".join(chance.sample(lines, len(lines))))

    def call(self, command, *arguments):
        options = ("--device=cpu", "--cache=cache")
        return self.work.output(command, "model", *arguments, *options)

    def table(self, *arguments):
        rows = csv.DictReader(io.StringIO(self.call(*arguments)), dialect="excel-tab")
        return nonempty([((row["src"], row["trg"]), float(row["score"])) for row in rows])

    def named(self, reference, pairs):
        sources, targets = self.sides
        return {(sources[i], targets[j]): reference.scores[i, j] for i, j in pairs}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(Workspace(tmp_path_factory.mktemp("corpus")))


@pytest.mark.parametrize(("margin", "k"), [("ratio", 4), ("distance", 19), ("absolute", 1)])
def test_mine(corpus, margin, k):
    reference = Reference(*corpus.vectors, margin, k)
    for retrieval in ("max", "forward", "intersection"):
        options = (f"--margin={margin}", f"--k={k}", f"--retrieval={retrieval}")
        rows = corpus.table("mine", "src", "trg", *options)
        expected = corpus.named(reference, reference.mine(retrieval))
        assert len(rows) == len(expected)
        assert dict(rows) == pytest.approx(expected, abs=CLOSE)
        assert rows == sorted(rows, key=lambda row: -row[1])


def test_score(corpus):
    counts = [len(side) for side in corpus.sides]
    rows = [(i % counts[0], i % counts[1]) for i in range(3000)] * 2
    reference = Reference(*corpus.vectors)
    expected = list(corpus.named(reference, rows).items()) * 2
    write_pairs(corpus.work / "pairs.csv", [pair for pair, _ in expected])
    found = corpus.table("score", "pairs.csv")
    assert [pair for pair, _ in found] == [pair for pair, _ in expected]
    assert dict(found) == pytest.approx(dict(expected), abs=CLOSE)


def test_a_ratio_over_a_negative_mean_is_warned_of(corpus):
    cosines = unit(corpus.vectors[1]) @ unit(corpus.vectors[0])[0]
    assert cosines.min() < 0 < cosines.max()

    def warns(target, *options):
        write_pairs(corpus.work / "one.csv", [(corpus.sides[0][0], corpus.sides[1][target])])
        result = corpus.work.call("score", "model", "one.csv", "--cache=none", *options)
        return "2 sentences have a mean cosine of 0 or less" in result.stderr

    assert warns(cosines.argmin())
    assert not warns(cosines.argmin(), "--margin=distance")
    assert not warns(cosines.argmax())


def best_cut(mined, gold):
    """Tries every threshold, from the highest."""
    scores = np.round(list(mined.values()), 6)
    right = np.array([pair in gold for pair in mined])
    cuts = []
    for threshold in np.unique(scores)[::-1]:
        kept = right[scores >= threshold]
        precision, recall = kept.mean(), kept.sum() / len(gold)
        f1 = 2 * precision * recall / (precision + recall) if kept.any() else 0
        cuts.append({"precision": precision, "recall": recall, "f1": f1, "threshold": threshold})
        cuts[-1] |= {"pairs": len(kept), "gold_pairs": len(gold)}
    best = max(cuts, key=lambda cut: cut["f1"])
    return {f"mining/{name}": value for name, value in best.items()}


@pytest.mark.parametrize("retrieval", ["max", "forward"])
def test_f1(corpus, retrieval):
    write_pairs(corpus.work / "gold.csv", corpus.gold)
    reference = Reference(*corpus.vectors)
    mined = corpus.named(reference, reference.mine(retrieval))
    expected = best_cut(mined, set(corpus.gold))
    assert 0.1 < expected["mining/f1"] < 0.99
    texts = ("src", "trg", f"--retrieval={retrieval}")
    found = json.loads(corpus.call("eval", "--mine", *texts, "--gold=gold.csv"))
    assert found == pytest.approx({**expected, "mining/missing_pairs": 0}, abs=CLOSE)
    kept = corpus.table("mine", *texts, f"--threshold={found['mining/threshold']}")
    assert dict(kept).keys() == set(list(mined)[: found["mining/pairs"]])


def test_f1_among_the_pairs_of_data(corpus):
    write_pairs(corpus.work / "data.csv", corpus.gold + corpus.gold[:100])
    rows = [{text: i for i, text in enumerate(side)} for side in corpus.sides]
    vectors = [corpus.vectors[s][[rows[s][pair[s]] for pair in corpus.gold]] for s in (0, 1)]
    reference = Reference(*vectors)
    mined = {pair: reference.scores[pair] for pair in reference.mine("max")}
    expected = best_cut(mined, {(i, i) for i in range(len(corpus.gold))})
    found = corpus.work.scores("model", "--data=data.csv", "--device=cpu")
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=CLOSE)


def test_xsim_over_several_blocks_of_both_sides(work):
    # So wide that the device holds only 1,024 rows of a side at a time.
    chance = np.random.default_rng(0)
    sources = chance.standard_normal((1100, 4096), dtype=np.float32)
    targets = sources + 20 * chance.standard_normal(sources.shape, dtype=np.float32)
    np.save(work / "src.npy", sources)
    np.save(work / "trg.npy", targets)
    reference = Reference(sources, targets)
    for way, picks in (("src_to_trg", reference.forward), ("trg_to_src", reference.backward)):
        found = json.loads(work.output("xsim", "src.npy", "trg.npy", f"--direction={way}"))
        assert 100 < found["errors"] == sum(i != j for i, j in enumerate(picks)) < 1000
