"""A language model of transformers, as the benchmarks' loops call a model."""

from torch import Tensor, nn


class NextTokenLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, windows: Tensor) -> Tensor:
        logits = self.model(windows[:, :-1], use_cache=False).logits
        return nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
