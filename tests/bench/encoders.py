"""Contrastive training: its speed beside sentence-transformers, and what its recipes reach."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import sentence_transformers
import torch
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from corpora import read_splits, write_pairs
from measuring import MILLRACE, PIPELINES, measure, options, peak_megabytes, records, spread

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH, STEPS, FINE_TUNING_PAIRS = 64, 21, 3000


class Bench:
    def __init__(self, arguments, folder):
        self.rounds, self.folder, self.run_dir = arguments.rounds, folder, folder / "run"
        self.pairs, test = read_splits(arguments.tatoeba, None)
        self.settings = [f"run.threads={arguments.threads}", "run.device=cpu"]
        self.settings += [f"data.val={write_pairs(test, folder / 'test.tsv')}"]

    def run(self, recipe, pairs, *settings):
        shutil.rmtree(self.run_dir, ignore_errors=True)
        os.sync()
        data = f"data.train={write_pairs(self.pairs[:pairs], self.folder / 'train.tsv')}"
        command = [MILLRACE, "run", PIPELINES / f"{recipe}.yaml", f"run.dir={self.run_dir}", data]
        return measure([*command, *self.settings, *settings])

    def xsim(self):
        scores = {row["step"]: row["val/xsim"] for row in records(self.run_dir, "val/xsim")}
        return f"xSIM {scores[0]:.1f} to {scores[max(scores)]:.1f}"

    def seeds(self):
        return [f"run.seed={seed}" for seed in range(1337, 1337 + self.rounds)]


class PeerLoop:
    """What sentence-transformers' trainer runs, on the same batches, tokenized beforehand."""

    def __init__(self, name, lines):
        self.model = sentence_transformers.SentenceTransformer(name, device="cpu").train()
        self.loss = MultipleNegativesRankingLoss(
            self.model, directions=("query_to_doc", "doc_to_query"), partition_mode="per_direction"
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-5, fused=True)
        pairs = [line.split("\t") for line in lines]
        self.batches = [
            [self.model.preprocess(list(side)) for side in zip(*pairs[n:][:BATCH], strict=True)]
            for n in range(0, BATCH * STEPS, BATCH)
        ]

    def step(self, batch):
        self.loss([dict(side) for side in batch], None).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def seconds(self):
        """Of the steps after the first, as for Millrace."""
        self.step(self.batches[0])
        start = time.perf_counter()
        for batch in self.batches[1:]:
            self.step(batch)
        return time.perf_counter() - start

    def padding(self):
        masks = [side["attention_mask"] for batch in self.batches for side in batch]
        return 1 - sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)


def speed(bench):
    settings = [f"train.steps={STEPS}", f"train.batch={BATCH}", "data.order=sequential"]
    settings += ["run.evaluators=0", "log.every=1"]
    for name in (ENGLISH, MULTILINGUAL):
        loop, times = PeerLoop(name, bench.pairs[: BATCH * STEPS]), []
        for _ in range(bench.rounds):
            run = bench.run("encoder-finetune", BATCH * STEPS, f"model.init={name}", *settings)
            rows = records(bench.run_dir, "train/loss")[1:]
            os.sync()
            times.append((sum(1 / row["train/steps_per_s"] for row in rows), loop.seconds()))
        ours, theirs = (
            BATCH * (STEPS - 1) / statistics.median(t) for t in zip(*times, strict=True)
        )
        version = sentence_transformers.__version__
        print(f"{name}: {spread([b / a for a, b in times])} times sentence-transformers {version}")
        print(f"  pairs/s: {ours:,.0f} against {theirs:,.0f}, with {loop.padding():.0%} padding")
        peer_memory = peak_megabytes(os.getpid())
        print(f"  peak memory: {run.trainer_memory:,.0f} MB against {peer_memory:,.0f} MB")


def finetune(bench):
    for name in (ENGLISH, MULTILINGUAL):
        for seed in bench.seeds():
            run = bench.run("encoder-finetune", FINE_TUNING_PAIRS, f"model.init={name}", seed)
            print(f"{name}, {seed}: {bench.xsim()} in {run.seconds:.0f} s")


def scratch(bench):
    for seed in bench.seeds():
        for recipe, pairs in (("tatoeba", 20_000), ("tatoeba-contrastive", None)):
            run = bench.run(recipe, pairs, seed)
            print(f"{recipe}, {seed}: {bench.xsim()} in {run.seconds:.1f} s")


CASES = {case.__name__: case for case in (speed, finetune, scratch)}


def main():
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(CASES))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        for case in arguments.cases or CASES:
            CASES[case](Bench(arguments, Path(folder)))


if __name__ == "__main__":
    main()
