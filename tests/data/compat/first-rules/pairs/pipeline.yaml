run:   {dir: run, device: cpu}
data:  {train: in.tsv, tokenizer: pieces.model, seq_len: 12}
model: {kind: mexma, layers: 1, heads: 1, width: 4, context: 12,
        head_layers: 1, head_heads: 1, head_ffn: 8}
train: {steps: 6, batch: 4, lr: 0.03, warmup: 0, schedule: constant, eps: 1e-4}
eval:  {every: 0, device: cpu}
