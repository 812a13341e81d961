"""Muon against torch.optim.Muon, and train.embedding_lr against a parameter group."""

import pytest
import torch
from safetensors.torch import load_file

from harness import write_tokens
from hf_gpt2 import FROM_INIT, loss_of, make_model, windows_of

STEPS, BATCH, SEQ_LEN = 10, 5, 37


def train(model, windows, muon, embedding_lr):
    """Yields each step's loss. Muon sees a matrix as torch.nn.Linear stores it, unlike GPT-2."""
    named = dict(model.named_parameters())
    matrices = [named.pop(n) for n in list(named) if muon and ".h." in n and named[n].dim() == 2]
    tables = [named.pop(f"transformer.{name}.weight") for name in ("wte", "wpe")]
    views = [matrix.detach().T for matrix in matrices]
    groups = [
        {"params": [p for p in named.values() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.1), (1, 0))
    ]
    groups.append({"params": tables, "weight_decay": 0.1, "lr": embedding_lr or 3e-3})
    optimizers = [torch.optim.AdamW(groups, lr=3e-3, betas=(0.9, 0.99))]
    if muon:
        optimizers.append(torch.optim.Muon(views, lr=0.01, momentum=0.9, weight_decay=0.1))
    warmups = [torch.optim.lr_scheduler.LinearLR(o, 1 / 3, total_iters=2) for o in optimizers]
    for step in range(STEPS):
        model.zero_grad()
        loss = loss_of(model, windows[step * BATCH : (step + 1) * BATCH])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for view, matrix in zip(views, matrices, strict=True):
            view.grad = matrix.grad.T
        for stepper in (*optimizers, *warmups):
            stepper.step()
        yield loss.item()


@pytest.mark.parametrize(
    ("optimizer", "embedding_lr", "tied", "rounded"),
    [
        ("muon", None, True, False),
        ("muon", None, True, True),
        ("muon", 0.02, True, False),
        ("adamw", 0.02, False, False),
    ],
)
def test_ten_steps(work, monkeypatch, optimizer, embedding_lr, tied, rounded):
    losses, moves = (2e-3, 1e-1) if rounded else (1e-5, 1e-3)
    if not rounded:
        # PyTorch iterates in bfloat16 whatever it is given, which would hide small errors.
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    model = make_model(work, 67, n_inner=131, tie_word_embeddings=tied)
    start = {name: p.detach().clone() for name, p in model.named_parameters()}
    write_tokens(work / "tokens.bin", (torch.rand(4001) ** 3 * 67).long().tolist())
    work.run(
        *FROM_INIT,
        *("data.train=tokens.bin", "data.val=tokens.bin", "data.order=sequential"),
        *(f"data.seq_len={SEQ_LEN}", f"train.batch={BATCH}", f"train.steps={STEPS}"),
        *("train.schedule=constant", f"train.optimizer={optimizer}"),
        f"train.embedding_lr={embedding_lr or 'auto'}",
        *("train.muon_lr=0.01", "train.muon_momentum=0.9"),
    )
    windows = windows_of(work / "tokens.bin", SEQ_LEN)
    expected = list(train(model, windows, optimizer == "muon", embedding_lr))
    found = list(work.series("train/loss").values())
    print("losses", max(abs(a / b - 1) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, rel=losses)

    ours = load_file(work / "run/final/model.safetensors")
    errors = [
        ((ours[name] - p).norm() / (p - start[name]).norm()).item()
        for name, p in model.named_parameters()
        if p.dim() == 2
    ]
    print("moves", max(errors))
    assert all(error < moves for error in errors)
