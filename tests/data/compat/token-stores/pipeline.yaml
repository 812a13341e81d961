run:   {dir: run, device: cpu}
data:  {train: tokens/train.bin, seq_len: 8, order: shuffle}
model: {layers: 1, heads: 1, width: 4, dropout: 0.1}
train: {steps: 6, batch: 2, optimizer: muon, lr: 0.03, warmup: 0, schedule: constant}
eval:  {every: 0, tokens: 0, device: cpu}
log:   {every: 1}
