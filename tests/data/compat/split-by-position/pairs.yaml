run:   {dir: run, device: cpu}
data:  {train: [pairs/train.lmdb, pairs/train.lmdb], holdout: 5, seq_len: 8}
model: {kind: mexma, layers: 1, heads: 1, width: 4, context: 8,
        head_layers: 1, head_heads: 1, head_ffn: 8}
train: {steps: 6, batch: 4, lr: 0.03, warmup: 0, schedule: constant}
eval:  {every: 0, device: cpu}
