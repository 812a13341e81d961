"""Times llama.cpp's decoding of a Llama of transformers, in float32."""

import json
import struct
import subprocess
from pathlib import Path

import torch

ALIGNMENT, UINT32, FLOAT32, STRING = 32, 4, 6, 8
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def field(key: str, value: str | float) -> bytes:
    if isinstance(value, str):
        return text(key) + struct.pack("<I", STRING) + text(value)
    form, kind = ("<If", FLOAT32) if isinstance(value, float) else ("<II", UINT32)
    return text(key) + struct.pack(form, kind, value)


def write_gguf(model: torch.nn.Module, path: Path) -> None:
    """Only for timing: it has no tokenizer, and q and k keep transformers' order of rows."""
    c = model.config
    fields = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": c.vocab_size,
        "llama.context_length": c.max_position_embeddings,
        "llama.block_count": c.num_hidden_layers,
        "llama.embedding_length": c.hidden_size,
        "llama.feed_forward_length": c.intermediate_size,
        "llama.attention.head_count": c.num_attention_heads,
        "llama.attention.head_count_kv": c.num_key_value_heads,
        "llama.attention.layer_norm_rms_epsilon": c.rms_norm_eps,
    }
    tensors = dict(model.named_parameters())
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(fields))
    header += b"".join(field(*item) for item in fields.items())
    offset = 0
    for name, tensor in tensors.items():
        renamed = name
        for theirs, ours in NAMES.items():
            renamed = renamed.replace(theirs, ours)
        shape = tensor.shape[::-1]
        header += text(renamed) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)
        offset += tensor.nbytes
        assert offset % ALIGNMENT == 0
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for tensor in tensors.values():
            file.write(tensor.detach().numpy())


def decoding_seconds(path: Path, tokens: int, threads: int) -> float:
    """By its own clock, which leaves out loading and the choice of tokens."""
    options = f"-p 0 -n {tokens} -t {threads} -r 1 -ngl 0 -o json".split()
    result = subprocess.run(["llama-bench", "-m", path, *options], capture_output=True, check=True)
    return json.loads(result.stdout)[0]["avg_ns"] / 1e9
