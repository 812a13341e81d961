"""Small random models of the Llama family, and questions for them, with no PyTorch."""

import array
import json
import math
import random
import shutil
import struct

# Model-written, in the letters of the workspace's text.
QUESTIONS = [
    {"query": "the mill", "choices": ["turns the wheel.", "turns", "wheel the"], "gold": 0},
    {"query": "the river feeds ", "choices": ["水車水車", "the café."], "gold": 1},
    {"query": "the grain follows the", "choices": ["river.", "nnn", "f", "revir."], "gold": 0},
]


def write_questions(path, questions=QUESTIONS):
    path.write_text("".join(json.dumps(question) + "\n" for question in questions))


def tensor_shapes(config):
    width, ffn, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    q, kv = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    in_attention = config.get("attention_bias", False)
    in_qkv = in_attention or config["model_type"] == "qwen2"
    linear = {
        "self_attn.q_proj": (q, width, in_qkv),
        "self_attn.k_proj": (kv, width, in_qkv),
        "self_attn.v_proj": (kv, width, in_qkv),
        "self_attn.o_proj": (width, q, in_attention),
        "mlp.gate_proj": (ffn, width, config.get("mlp_bias")),
        "mlp.up_proj": (ffn, width, config.get("mlp_bias")),
        "mlp.down_proj": (width, ffn, config.get("mlp_bias")),
    }
    block = {f"{name}_layernorm.weight": [width] for name in ("input", "post_attention")}
    for name, (rows, columns, has_bias) in linear.items():
        block[f"{name}.weight"] = [rows, columns]
        block |= {f"{name}.bias": [rows]} if has_bias else {}
    if config["model_type"] == "qwen3":
        block |= {f"self_attn.{name}_norm.weight": [size] for name in "qk"}
    layers = range(config["num_hidden_layers"])
    return {
        "model.embed_tokens.weight": [config["vocab_size"], width],
        **{f"model.layers.{n}.{name}": shape for n in layers for name, shape in block.items()},
        "model.norm.weight": [width],
    }


def write_model(work, name, model_type, **fields):
    """With the tokenizer of the workspace's data."""
    folder = work / name
    folder.mkdir()
    shutil.copy(work / "data/tokenizer.json", folder)
    config = {
        "model_type": model_type,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "hidden_size": 48,
        "intermediate_size": 56,
        "vocab_size": len(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]),
        "max_position_embeddings": 100,
        "tie_word_embeddings": True,
        "pad_token_id": None,
        **fields,
    }
    (folder / "config.json").write_text(json.dumps(config))
    draw, header, data = random.Random(3).gauss, {}, b""
    for tensor, shape in tensor_shapes(config).items():
        count, mean = math.prod(shape), "norm" in tensor
        period = array.array("f", (draw(mean, 0.1) for _ in range(min(count, 4099))))
        values = (period * (count // len(period) + 1))[:count].tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[tensor] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
