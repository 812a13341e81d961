# A small GPT-2 with AdamW, on the data that `make demo` prepares.
run:   {dir: runs/demo}
data:  {train: runs/demo/data/train.bin, val: runs/demo/data/val.bin, seq_len: 64}
model: {layers: 4, heads: 4, width: 128}
train: {steps: 1500, batch: 12, lr: 3e-3, warmup: 100}
eval:  {every: 250, batches: 20, tokens: 0}
log:   {every: 50}
