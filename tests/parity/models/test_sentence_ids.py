"""The ids of stored pairs against transformers: any post-processor, prompts and truncation."""

import json
import random

import pytest
from tokenizers import processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast, Qwen3Config, Qwen3Model

from sentence_pairs import declare_pooling, read_store
from tokenizer_families import llama2, qwen, random_text

PROMPTS = {"query": "Instruct: Find the translation\nQuery:", "passage": "passage: "}
LONGEST = 40
TEMPLATES = {
    "qwen3-embedding": (qwen, "$A <|endoftext|>"),
    "nothing": (qwen, "$A"),
    "several": (qwen, "<|im_start|> $A <|im_end|> <|endoftext|>"),
    "e5-mistral": (llama2, "<s> $A </s>"),
    "start-only": (llama2, "<s> $A"),
}


def write_embedder(folder, make, template):
    tokenizer = make()
    specials = [(word, tokenizer.token_to_id(word)) for word in template.split() if word != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = Qwen3Config(vocab_size=tokenizer.get_vocab_size(), **sizes, **heads)
    Qwen3Model(config).save_pretrained(folder)
    declare_pooling(folder, 16, "lasttoken", LONGEST, prompts=PROMPTS, default_prompt_name="query")
    return AutoTokenizer.from_pretrained(folder)


def write_rows(work):
    generator = random.Random(0)
    rows = [
        {
            key: "a " + random_text(generator, generator.randint(1, 25))
            for key in ("src", "trg", "hard")
        }
        for _ in range(200)
    ]
    (work / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def stored(work, *options):
    work.call("prepare", "--out=out", "--val-fraction=0", *options, "pairs.jsonl")
    return read_store(work / "out/train.lmdb")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_decoders_sentences_with_their_prompts(work, name):
    tokenizer = write_embedder(work / "model", *TEMPLATES[name])
    rows = write_rows(work)
    prompts = {"src": PROMPTS["query"], "trg": PROMPTS["passage"], "hard": PROMPTS["passage"]}
    found = stored(work, "--tokenizer=model", "--trg-prompt=passage", "--negative-column=hard")
    assert found == [tuple(tokenizer(prompts[k] + row[k]).input_ids for k in row) for row in rows]

    found = stored(work, "--tokenizer=model", "--teacher=model", "--src-prompt=none")
    assert [pair[0] for pair in found] == tokenizer([row["src"] for row in rows]).input_ids
    texts = [PROMPTS["query"] + row["trg"] for row in rows]
    cut = tokenizer(texts, truncation=True, max_length=LONGEST).input_ids
    assert [pair[2] for pair in found] == cut
    assert min(map(len, cut)) < LONGEST < max(len(pair[1]) for pair in found)
