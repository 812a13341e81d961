"""`embed` and `sample`, in turns with sentence-transformers and transformers.

Loading the model is left out on both sides: ours is timed against a run with nothing to do.
"""

import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

from corpora import read_sentences
from llama_cpp import decoding_seconds, write_gguf
from measuring import MILLRACE, measure, options, peak_flops, spread

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2, PROMPT, TOKENS = "openai-community/gpt2", "ROMEO:", 200


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def contest(name, commands, theirs, flops, arguments, llama_cpp=None):
    """`commands` are ours with nothing to do and with the job; `theirs` maps a mode to its job.

    `llama_cpp` does the job too, and returns its seconds.
    """
    flags = ["--device", "cpu", "--threads", arguments.threads]
    for job in theirs.values():
        job()
    seconds, shares, beside = {mode: [] for mode in ("Millrace", *theirs)}, [], []
    for _ in range(arguments.rounds):
        idle, busy = (measure([MILLRACE, *command, *flags]) for command in commands)
        seconds["Millrace"].append(busy.seconds - idle.seconds)
        shares.append(flops / seconds["Millrace"][-1] / peak_flops(arguments.threads))
        if llama_cpp:
            beside.append(llama_cpp() / seconds["Millrace"][-1])
        for mode, job in theirs.items():
            seconds[mode].append(timed(job))
    medians = {mode: statistics.median(values) for mode, values in seconds.items()}
    better = min(theirs, key=medians.get)
    ratios = [b / a for a, b in zip(seconds["Millrace"], seconds[better], strict=True)]
    print(f"{name}: {spread(ratios)} times PyTorch {torch.__version__}, {better}")
    print("  seconds:", ", ".join(f"{mode} {value:.2f}" for mode, value in medians.items()))
    if beside:
        print(f"  {spread(beside)} times llama.cpp in float32")
    print(f"  our start-up {idle.seconds:.1f} s, peak memory {busy.memory:,.0f} MB")
    print(f"  share of the peak: {spread(shares, '.0%')}")


def both_modes(layers, job):
    for layer in layers:
        layer.compile(dynamic=True)
    return {"eager": torch.compiler.set_stance("force_eager")(job), "compiled": job}


def embed(folder, arguments):
    sentences = read_sentences(arguments.flores)
    (folder / "all").write_text("\n".join(sentences))
    (folder / "one").write_text("a")
    commands = [["embed", MINILM, folder / n, "--out", folder / "x.npy"] for n in ("one", "all")]
    model = SentenceTransformer(MINILM, device="cpu")
    encoder = model[0].auto_model
    lengths = [len(ids) for ids in model.tokenizer(sentences, truncation=True).input_ids]
    layers, width = len(encoder.encoder.layer), encoder.config.hidden_size
    flops = sum(2 * layers * n * (12 * width**2 + 2 * n * width) for n in lengths)
    theirs = both_modes(encoder.encoder.layer, lambda: model.encode(sentences))
    contest("embed", commands, theirs, flops, arguments)


def generation(name):
    """Our two commands, transformers' model, and its job."""
    commands = [
        ["sample", name, "--prompt", PROMPT, "--ignore-eos", "--tokens", n] for n in (0, TOKENS)
    ]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "pad_token_id": 0}
    return commands, model, lambda: model.generate(**prompt, **lengths, do_sample=False)


def sample(_, arguments):
    commands, model, job = generation(GPT2)
    theirs = both_modes([block.mlp for block in model.transformer.h], job)
    contest("sample", commands, theirs, 2 * model.num_parameters() * TOKENS, arguments)


def sample_smollm2(folder, arguments):
    commands, model, job = generation(SMOLLM2)
    theirs = both_modes([layer.mlp for layer in model.model.layers], job)
    llama_cpp = None
    if shutil.which("llama-bench"):
        write_gguf(model, folder / "model.gguf")
        llama_cpp = partial(decoding_seconds, folder / "model.gguf", TOKENS, arguments.threads)
    else:
        print("llama-bench is not on the PATH, so llama.cpp is left out")
    flops = 2 * model.num_parameters() * TOKENS
    contest("sample-smollm2", commands, theirs, flops, arguments, llama_cpp)


def main():
    cases = {"embed": embed, "sample": sample, "sample-smollm2": sample_smollm2}
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.cases or cases:
            cases[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
