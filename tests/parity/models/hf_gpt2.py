"""A small random GPT-2 in transformers, and its loss."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from harness import read_tokens

FROM_INIT = ("model.init=init", "model.layers=auto", "model.heads=auto", "model.width=auto")


def make_model(work, vocab, **options):
    """Saves a random model, with its gains and biases off their tell-nothing defaults."""
    torch.manual_seed(0)
    shape = {"n_layer": 3, "n_head": 3, "n_embd": 57, "n_positions": 141, "n_inner": 101, **options}
    quiet = {
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    model = GPT2LMHeadModel(GPT2Config(vocab_size=vocab, **shape, **quiet))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(work / "init")
    # In float64, so that every difference is our error.
    return model.double()


def windows_of(path, seq_len):
    return torch.tensor(read_tokens(path)).unfold(0, seq_len + 1, seq_len)


def loss_of(model, windows):
    logits = model(windows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
