"""GPT-2 as nanoGPT has it. It needs only torch."""

import math

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, ffn: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, ffn), nn.Linear(ffn, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm_1(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(
            q, k, v, dropout_p=self.drop.p if self.training else 0, is_causal=True
        )
        x = x + self.drop(self.out(attended.transpose(1, 2).flatten(2)))
        # The exact GELU, which nanoGPT uses and PyTorch computes faster than the tanh one.
        return x + self.drop(self.down(functional.gelu(self.up(self.norm_2(x)))))


class Gpt(nn.Module):
    def __init__(
        self,
        layers: int,
        heads: int,
        width: int,
        ffn: int,
        vocab: int,
        context: int,
        dropout: float,
        **_: object,
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, ffn, dropout) for _ in range(layers)))
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)
        for name, parameter in self.named_parameters():
            if parameter.dim() == 2:
                residual = name.endswith(("out.weight", "down.weight"))
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * layers if residual else 1))
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, windows: Tensor) -> Tensor:
        x = self.drop(self.tokens(windows[:, :-1]) + self.positions.weight)
        logits = functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
