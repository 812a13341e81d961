"""What steps launch and move, by the emulator's count."""

import pytest

from cuda_harness import SMALL, emulated, execute, read_counts
from harness import BUILD
from memory_traffic import add_up, count_step, others

ALONE = (*SMALL, "run.device=cuda", "run.evaluators=0")


def counts_of(work, *settings, steps, env=None):
    counted = {**emulated(counts=work / "counts"), **(env or {})}
    work.run(*settings, f"train.steps={steps}", "--fresh", env=counted)
    return read_counts(work)


def test_steps_and_checkpoints_neither_allocate_nor_synchronise(work):
    few, more = (counts_of(work, *ALONE, "checkpoint.every=2", steps=n) for n in (2, 6))
    for key in ("allocations", "synchronisations", "pageable_copies"):
        assert few[key] == more[key]
    # Three products for each of 2 x 4 layers and the head, in 4 x 3 more micro-batches.
    assert more["library_products"] - few["library_products"] == 3 * 9 * 12


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_later_steps_are_graphs_alone_and_give_the_same_bits(work, optimizer):
    # The rate changes at every step, so a graph that had kept one would show.
    settings = (*ALONE, f"train.optimizer={optimizer}", "train.warmup=9", "model.layers=1")
    few, more = (counts_of(work, *settings, steps=n) for n in (4, 6))
    assert more["launches"] == few["launches"]
    assert more["graphs"] == few["graphs"] == 5
    assert more["graph_launches"] - few["graph_launches"] == 2 * (3 + 1)

    replayed = work.weights()
    plain = counts_of(work, *settings, steps=6, env={"MILLRACE_CUDA_PLAIN": "graphs"})
    assert plain["graph_launches"] == 0
    assert work.weights() == replayed


def test_batches_of_sentences_soon_stop_asking_the_heuristic(mexma):
    settings = ("run.device=cuda", "run.evaluators=0", "train.batch=4", "checkpoint.every=0")
    few, more = (counts_of(mexma, *settings, steps=n)["heuristics"] for n in (12, 24))
    print(few, more)
    # One new number of rows asks for a dozen algorithms. Unpadded, nearly every step has three.
    assert 0 < few <= more <= few + 24


def test_a_step_of_gpt2_moves_each_tensor_once():
    counts = count_step("gpt2", blocks=17)
    rows, width, layers, parameters = 64 * 1024, 768, 12, 124.4e6
    activation = 2 * rows * width
    least = {
        "LayerNorm": (4 * (2 * layers + 1) - 1) * activation,
        "LayerNorm backward": (4 * (2 * layers + 1) - 1) * activation,
        "GELU": 8 * layers * activation,
        "GELU backward": 12 * layers * activation,
        "bias gradient": 3 * layers * activation,
        "cross-entropy": 2 * 2 * rows * 50257,
        "AdamW": 30 * parameters,
    }
    for name, moved in least.items():
        assert moved <= counts[name].moved < 1.07 * moved, name
    assert others(counts).moved <= 70e9
    assert counts["embedding backward"].launches == 4
    # Only the position table is cleared.
    assert counts["memset"].moved == 4 * 1024 * width


def test_muon_takes_the_48_matrices_of_gpt2_in_nine_batches():
    counts = count_step("gpt2", blocks=1, optimizer="muon")
    assert counts["Muon's momentum"].launches == counts["Muon's step"].launches == 9
    # Five rounds of three products, besides those of the passes.
    assert counts["matmul"].launches == 165 + 9 * 5 * 3


def test_a_step_of_qwen3_moves_each_tensor_once():
    counts = count_step("qwen3", blocks=8)
    rows, layers = 16 * 1024, 28
    stream, heads, hidden = (2 * rows * width for width in (1024, 24 * 128, 3072))
    least = {
        "RMSNorm": (4 * (2 * layers + 1) - 1) * stream,
        "RMSNorm backward": (4 * (2 * layers + 1) - 1) * stream,
        "SwiGLU": 3 * layers * hidden,
        "SwiGLU backward": 5 * layers * hidden,
        "RoPE": 3 * layers * heads,
        "RoPE backward": 3 * layers * heads,
    }
    # Each of a warp's four groups of lanes reads a row of rotations and the two gains, from cache.
    tables = layers * rows * 4 * 3 * 4 * 128
    for name, moved in least.items():
        assert moved <= counts[name].moved < 1.07 * moved + ("RoPE" in name) * tables, name
    assert counts["RoPE"].launches == counts["SwiGLU"].launches == layers
    assert counts["attention"].launches == layers


def test_short_sentences_fill_most_of_their_tiles(tmp_path):
    trace = tmp_path / "trace"
    result = execute(BUILD / "tests/sentences", env=emulated(sm=90, count_only=1, trace=trace))
    assert result.returncode == 0, result.stderr
    counts = add_up((tmp_path / "trace.sentences").read_text().splitlines())
    # For each query and key: two products forward, and seven backward.
    needed = 2 * int(result.stdout)
    assert 0.6 < 2 * needed / counts["attention"].flops <= 1
    assert 0.6 < 7 * needed / counts["attention backward"].flops <= 1
