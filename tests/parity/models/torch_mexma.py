"""MEXMA in PyTorch, as the original has it: four padded encoder calls, and logits everywhere."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel
from transformers.models.xlm_roberta.modeling_xlm_roberta import XLMRobertaLayer

NO_TARGET = -100
PADDING = 1


def pad(rows, filler):
    tensors = [torch.as_tensor(row) for row in rows]
    return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler)


def neighbours(embeddings):
    """The embeddings at unit length, and the two nearest to each."""
    units = functional.normalize(embeddings, eps=1e-8)
    return units, (units @ units.T).detach().fill_diagonal_(-2).topk(2)


def koleo(embeddings, seconds):
    """The rows in `seconds` take their second nearest neighbour."""
    units, nearest = neighbours(embeddings)
    chosen = [pair[int(row in seconds)] for row, pair in enumerate(nearest.indices.tolist())]
    distances = (units - units[chosen] + 1e-8).norm(dim=1)
    return -(distances + 1e-8).log().mean()


class Mexma(nn.Module):
    """Opens one of our checkpoints."""

    def __init__(self, folder):
        super().__init__()
        shape = json.loads((Path(folder) / "config.json").read_text())["mexma_head"]
        self.encoder, report = AutoModel.from_pretrained(
            folder, add_pooling_layer=False, output_loading_info=True
        )
        assert not any(report.values()), report
        width, vocabulary = self.encoder.config.hidden_size, self.encoder.config.vocab_size
        config = AutoConfig.for_model(
            "xlm-roberta",
            hidden_size=width,
            num_attention_heads=shape["attention_heads"],
            intermediate_size=shape["intermediate_size"],
            hidden_dropout_prob=shape["dropout"],
            attention_probs_dropout_prob=0,
            attn_implementation="sdpa",
        )
        layers = nn.ModuleList(XLMRobertaLayer(config) for _ in range(shape["layers"]))
        self.unmasking_head = nn.ModuleDict({"layer": layers})
        dense = [
            m for _ in range(shape["dense_layers"]) for m in (nn.Linear(width, width), nn.GELU())
        ]
        self.mlp_head = nn.Sequential(*dense, nn.Linear(width, vocabulary))
        self.mlp_head[-1].weight = self.encoder.embeddings.word_embeddings.weight
        self.pooler = nn.ModuleDict({"dense": nn.Linear(width, width)} if shape["pooler"] else {})
        report = self.load_state_dict(load_file(Path(folder) / "head.safetensors"), strict=False)
        missing = [name for name in report.missing_keys if not name.startswith("encoder.")]
        assert (missing, report.unexpected_keys) == ([f"mlp_head.{len(dense)}.weight"], [])

    def encode(self, ids):
        return self.encoder(ids, attention_mask=ids != PADDING).last_hidden_state

    def pool(self, ids):
        first = self.encode(ids)[:, 0]
        return self.pooler["dense"](first).tanh() if self.pooler else first

    def modules_on(self, pooled):
        return pooled

    def embed(self, ids):
        return self.modules_on(self.pool(ids))

    def unmask(self, masked, labels, other):
        hidden = torch.cat([other[:, None], self.encode(masked)[:, 1:]], dim=1)
        for layer in self.unmasking_head["layer"]:
            hidden = layer(hidden, (masked != PADDING)[:, None, None])
        return functional.cross_entropy(self.mlp_head(hidden).flatten(0, 1), labels.flatten())

    def forward(self, source, target, weights, seconds=((), ())):
        """Each side is its clean ids, its masked ids and its labels."""
        pooled = [self.pool(side[0]) for side in (source, target)]
        embeddings = [self.modules_on(side) for side in pooled]
        terms = {
            "src_mlm_loss": self.unmask(*source[1:], pooled[1]),
            "trg_mlm_loss": self.unmask(*target[1:], pooled[0]),
            "cls_loss": functional.mse_loss(*embeddings),
            "koleo_loss": sum(map(koleo, embeddings, seconds)) / 2,
        }
        terms["loss"] = (
            weights["mlm"] * (terms["src_mlm_loss"] + terms["trg_mlm_loss"]) / 2
            + weights["cls"] * terms["cls_loss"]
            + weights["koleo"] * terms["koleo_loss"]
        )
        return terms


def adamw(model, settings, **options):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2]},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    keys = ("lr", "betas", "eps", "weight_decay")
    return torch.optim.AdamW(groups, **{key: settings[key] for key in keys}, **options)
