"""The sprint recipe in PyTorch: transformers' model, with Muon on the blocks' matrices."""

import math
from collections import defaultdict

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hf_module import NextTokenLoss
from torch_gpt import GptLoop, adamw


def orthogonalised(x):
    if x.size(1) > x.size(2):
        return orthogonalised(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class BatchedMuon(torch.optim.Optimizer):
    """torch.optim.Muon in float32, a shape at a time, which suits a CPU without bfloat16 better."""

    def __init__(self, matrices, **settings):
        shapes = defaultdict(list)
        for matrix in matrices:
            shapes[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in shapes.values()], settings)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            matrices, beta = group["params"], group["momentum"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momenta = group.setdefault("momenta", torch.zeros_like(gradients))
            updates = orthogonalised(gradients.lerp(momenta.lerp_(gradients, 1 - beta), beta))
            rate = group["lr"] * math.sqrt(max(1, gradients.size(1) / gradients.size(2)))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)


MUONS = (torch.optim.Muon, BatchedMuon)


class SprintLoop(GptLoop):
    """Trains a new model of the shape that is saved in `folder`."""

    def __init__(self, config, folder, muon):
        self.muon = muon
        torch.manual_seed(config["run"]["seed"])
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
        super().__init__(config, NextTokenLoss(model))

    def make_optimizers(self, train):
        assert train["embedding_lr"] == "auto"
        named = dict(self.model.named_parameters())
        matrices = [named.pop(n) for n in list(named) if ".layers." in n and named[n].dim() == 2]
        muon = self.muon(
            matrices,
            lr=train["muon_lr"],
            momentum=train["muon_momentum"],
            weight_decay=train["weight_decay"],
        )
        return [muon, adamw(list(named.values()), train)]
