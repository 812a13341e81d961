run:   {dir: run, device: cpu, threads: 1}
data:  {train: tokens/train.bin, seq_len: 8, order: shuffle}
model: {kind: llama, layers: 1, heads: 1, width: 8, ffn: 12, dropout: 0.1}
train: {steps: 6, batch: 2, lr: 0.03, warmup: 0, schedule: constant}
checkpoint: {max_shard_size: 1000}
eval:  {every: 0, tokens: 0, device: cpu}
log:   {every: 1}
