"""A language model of transformers, as the benchmarks' loops call a model."""

import torch
from torch import Tensor, nn


class NextTokenLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def loss(self, states: Tensor, targets: Tensor) -> Tensor:
        logits = self.model.lm_head(states)
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def forward(self, windows: Tensor) -> Tensor:
        states = self.model.model(windows[:, :-1], use_cache=False).last_hidden_state
        return self.loss(states, windows[:, 1:])

    def compile_parts(self) -> None:
        """The layers then share one graph, which takes seconds where the whole takes minutes."""
        for layer in self.model.model.layers:
            layer.compile()
        self.loss = torch.compile(self.loss)
