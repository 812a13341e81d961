run:   {dir: run, device: cpu}
data:  {train: train.jsonl, val: val.txt, seq_len: 8}
model: {layers: 1, heads: 1, width: 4, dropout: 0.1}
train: {steps: 6, batch: 2, lr: 0.3, warmup: 0, schedule: constant}
checkpoint: {keep: 1}
eval:  {every: 2, tokens: 4, device: cpu}
log:   {every: 1}
