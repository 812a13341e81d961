run:   {dir: run, device: cpu}
data:  {train: texts, val: texts/val.txt, seq_len: 8, order: shuffle}
model: {layers: 1, heads: 1, width: 4}
train: {steps: 6, batch: 4, lr: 0.03, warmup: 0, schedule: constant}
eval:  {every: 0, tokens: 0, device: cpu}
