"""MEXMA written for speed, with only torch: one padded encoder call, logits only for targets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

NO_TARGET = -100
PADDING = 1


class PairBatch(NamedTuple):
    ids: Tensor  # [4 pairs, length]: masked sources, masked targets, clean sources, clean targets
    rows: Tensor  # [targets]: the masked positions to predict, flattened
    labels: Tensor  # [targets], with NO_TARGET as padding
    weights: Tensor  # [targets]: so that each side's mean counts for half


class StackShape(NamedTuple):
    layers: int
    heads: int
    ffn: int


class Layer(nn.Module):
    def __init__(self, width: int, shape: StackShape, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop = shape.heads, nn.Dropout(dropout)
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, shape.ffn), nn.Linear(shape.ffn, width)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        parts = self.qkv(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, visible[:, None, None])
        x = self.norm_1(x + self.drop(self.out(attended.transpose(1, 2).flatten(2))))
        return self.norm_2(x + self.drop(self.down(functional.gelu(self.up(x)))))


def varying(tensor: Tensor, dimension: int) -> Tensor:
    """Lets one compiled graph serve every size of that dimension."""
    torch._dynamo.maybe_mark_dynamic(tensor, dimension)
    return tensor


def through(layers: nn.ModuleList, x: Tensor, visible: Tensor) -> Tensor:
    for layer in layers:
        x = layer(varying(x, 1), varying(visible, 1))
    return x


def unmasking_loss(
    hidden: Tensor, labels: Tensor, weights: Tensor, table: Tensor, bias: Tensor
) -> Tensor:
    logits = functional.linear(hidden, table, bias)
    return (functional.cross_entropy(logits, labels, reduction="none") * weights).sum()


def koleo(embeddings: Tensor) -> Tensor:
    units = functional.normalize(embeddings, eps=1e-8)
    nearest = (units @ units.T).detach().fill_diagonal_(-2).argmax(dim=1)
    return -((units - units[nearest] + 1e-8).norm(dim=1) + 1e-8).log().mean()


class Mexma(nn.Module):
    def __init__(
        self, encoder: StackShape, head: StackShape, width: int, vocab: int, dropout: float
    ) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(vocab, width), nn.Embedding(512, width)
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)
        self.encoder = nn.ModuleList(Layer(width, encoder, dropout) for _ in range(encoder.layers))
        self.head = nn.ModuleList(Layer(width, head, dropout) for _ in range(head.layers))
        self.bias = nn.Parameter(torch.zeros(vocab))
        self.unmasking_loss: Callable[..., Tensor] = unmasking_loss
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def compile_parts(self) -> None:
        """Layers of one stack share a graph. All thirty in one would take many minutes."""
        for layer in (*self.encoder, *self.head):
            layer.compile(dynamic=False, fullgraph=True)
        self.unmasking_loss = torch.compile(unmasking_loss, dynamic=False, fullgraph=True)

    def forward(self, batch: PairBatch) -> Tensor:
        embedded = self.words(batch.ids) + self.positions.weight[: batch.ids.shape[1]]
        encoded = through(self.encoder, self.drop(self.norm(embedded)), batch.ids != PADDING)
        masked, clean = encoded.chunk(2)
        source, target = clean[:, 0].chunk(2)

        hidden = torch.cat([torch.cat([target, source])[:, None], masked[:, 1:]], dim=1)
        hidden = through(self.head, hidden, batch.ids[: len(hidden)] != PADDING)
        targets = hidden.flatten(0, 1).index_select(0, batch.rows), batch.labels, batch.weights
        mlm = self.unmasking_loss(*(varying(t, 0) for t in targets), self.words.weight, self.bias)
        spread = (koleo(source) + koleo(target)) / 2
        return mlm + functional.mse_loss(source, target) + 0.01 * spread
