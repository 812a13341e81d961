run:   {dir: run, device: cpu}
data:  {train: in.jsonl, tokenizer: store, seq_len: 8, order: sequential}
model: {layers: 1, heads: 1, width: 4}
train: {steps: 6, batch: 4, lr: 0.03, warmup: 0, schedule: constant, eps: 1e-4}
eval:  {every: 0, tokens: 0, device: cpu}
