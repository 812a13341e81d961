"""Small random models of the Llama family in transformers, and multiple choice scored there."""

import torch
import transformers

FROM_INIT = ("model.init=init", "model.layers=auto", "model.heads=auto", "model.width=auto")
VOCAB = 67
SHAPE = {
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "hidden_size": 42,
    "head_dim": 10,
    "intermediate_size": 53,
    "max_position_embeddings": 141,
    "vocab_size": VOCAB,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}


def make_decoder(folder, model_type, **options):
    """Saves a random model, with its gains and biases off their tell-nothing defaults."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **{**SHAPE, **options})
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def open_whole(folder):
    """The folder as a stock model, which must have every tensor and no other."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


@torch.no_grad()
def log_likelihoods(model, tokenizer, question):
    """Of each choice, by lm-evaluation-harness's rules, one sequence at a time."""
    given = tokenizer(question["query"].rstrip()).input_ids
    found = []
    for choice in question["choices"]:
        added = tokenizer(f"{question['query']} {choice}").input_ids[len(given) :]
        ids = (given or [tokenizer.bos_token_id]) + added
        ids = torch.tensor(ids[-model.config.max_position_embeddings - 1 :])
        logits = model(ids[None, :-1], logits_to_keep=len(added)).logits[0]
        found.append(
            -torch.nn.functional.cross_entropy(logits, ids[-len(added) :], reduction="sum")
        )
    return torch.stack(found)
