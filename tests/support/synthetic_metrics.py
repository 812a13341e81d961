"""Made-up records, in the shapes that the processes send."""

import collections
import json
import math
import random

START = 1_767_225_600
HOSTILE = '=1+1 </script><img src="http://127.0.0.1:9/x" onerror=alert(1)> ```\n& "é",\x1b[2J\0'


class Records(list):
    """Stamps each record as its sender would."""

    def __init__(self):
        super().__init__()
        self.sequences = collections.Counter()
        self.attempts = collections.defaultdict(lambda: 1)
        self.clock = START

    def add(self, source, step, values, instance=0):
        sender = (source, instance, self.attempts[source])
        self.sequences[sender] += 1
        self.clock += 0.25
        stamps = {"step": step, "time": self.clock, "source": source, "instance": instance}
        self.append({**stamps, "attempt": sender[2], "sequence": self.sequences[sender], **values})

    def restart(self, source):
        self.attempts[source] += 1


def write_journal(path, records):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def training(step, loss, **others):
    values = {"loss": loss, "grad_norm": 0.5, "lr": 1e-3, "tokens_per_s": 9500.0, **others}
    return {"epoch": step // 1000, **{f"train/{key}": value for key, value in values.items()}}


def histogram(low, high, counts):
    return " ".join(map(str, [low, high, *counts]))


def every_kind():
    """A short run with each kind of value, a late score, and steps replayed after a crash."""
    records = Records()
    records.add("trainer", 0, {"plan/parameters": 1234, "plan/device": "cpu"})
    records.add("trainer", 0, {"message": HOSTILE})
    for step in range(1, 9):
        records.add("trainer", step, training(step, 5 - step / 8))
    records.add("evaluator", 4, {"val/loss": 4.625, "sample": HOSTILE, "xsim/deu_Latn": 12.5})
    records.add("trainer", 9, training(9, None, skipped=1))
    records.restart("trainer")
    for step in range(6, 13):
        records.add("trainer", step, training(step, 4 - step / 8))
    for instance in (0, 1):
        values = {"loader/tokens_per_s": 10.5 + instance, "memory/rss_bytes": 5_000_000_000}
        records.add("loader", 12, values, instance)
    watched = {
        "norm/parameters/h.0.weight": 2.5,
        "histogram/parameters/h.0.weight": histogram(-1, 3, range(64)),
        "histogram/gradients/h.0.weight": histogram(0, 0, [0] * 32 + [7] + [0] * 31),
    }
    records.add("trainer", 12, watched)
    records.add("evaluator", 12, {"val/loss": 2.75, "sample": "the mill\nturns"})
    return records


def mexma(steps=6000, languages=40, seed=1):
    """Sentence-encoder training, with a crash halfway and too few loaders."""
    noise, records = random.Random(seed), Records()
    names = [f"{chr(97 + i // 26)}{chr(97 + i % 26)}x_Latn" for i in range(languages)]
    floors = {name: noise.lognormvariate(1, 1) for name in names}
    records.add("trainer", 0, {"plan/parameters": 28_400_000, "plan/device": "cpu"})
    records.add("trainer", 0, {"message": "warning: train.lr changes from 0.001 to 0.0005"})
    for step in [*range(0, steps // 2 + 300, 10), None, *range(steps // 2, steps + 1, 10)]:
        if step is None:
            records.restart("trainer")
            continue
        left = 1 / (1 + step / (400 + 100 * seed))
        terms = {"src_mlm": 2 + 7 * left, "trg_mlm": 2.4 + 7 * left, "cls": left, "koleo": left - 1}
        noisy = {f"{name}_loss": value + noise.gauss(0, 0.08) for name, value in terms.items()}
        rates = {
            "grad_norm": noise.lognormvariate(0, 0.2),
            "lr": 5e-4 * min(step / 300, (1 + math.cos(math.pi * step / steps)) / 2),
            "tokens_per_s": noise.gauss(41_000, 900),
            "steps_per_s": 4.0,
            "data_wait": noise.uniform(0.25, 0.35),
        }
        if step:
            records.add("trainer", step, training(step, sum(noisy.values()), **noisy, **rates))
        if step % 500:
            continue
        errors = {name: min(100, floor + 95 * left**2) for name, floor in floors.items()}
        scores = {
            "val/loss": sum(terms.values()) + 0.3,
            **{f"val/{name}_loss": value + 0.1 for name, value in terms.items()},
            **{f"val/{way}accuracy": 0.7 * (1 - left) for way in ("", "src_to_trg_")},
            "val/top3_accuracy": 0.85 * (1 - left),
            "val/xsim": 1 + 90 * left**2,
            **{f"xsim/{name}": error for name, error in errors.items()},
            **{f"xsim_errors/{name}/entity": round(error) for name, error in errors.items()},
            "xsim/average": sum(errors.values()) / languages,
            "xsim/protocol": "devtest into eng_Latn, ratio margin, k = 4",
            "eval/seconds": noise.gauss(30, 2),
            "eval/lag_s": noise.gauss(34, 2),
            "eval/interval_s": 125.0,
            "memory/rss_bytes": 410e6,
        }
        records.add("evaluator", step, scores)
        records.add("trainer", step, {"checkpoint/write_s": 1.2, "memory/rss_bytes": 1.3e9})
        records.add("loader", step, {"loader/batches": step, "loader/tokens_per_s": 41e3})
        for layer in range(3):
            norms = {"parameters": 20 - 9 * left + layer, "gradients": left + noise.random() / 9}
            tensor = f"encoder.layer.{layer}.attention.self.query.weight"
            records.add("trainer", step, {f"norm/{k}/{tensor}": v for k, v in norms.items()})
    return records
