run:
  dir: "/project/run"
  seed: 1337
  device: "cpu"
  precision: auto
  threads: auto
  loaders: 1
  evaluators: 1
  ranks: 1
  max_restarts: 3
data:
  train: "/project/train.jsonl"
  val: "/project/val.txt"
  tokenizer: null
  seq_len: 8
  order: random
model:
  kind: gpt
  init: null
  layers: 1
  heads: 1
  width: 4
  ffn: 16
  vocab: 16
  context: 8
  gelu: tanh
  dropout: 0.1
  attention_dropout: auto
train:
  steps: 6
  batch: 2
  accumulate: 1
  recompute: false
  optimizer: adamw
  lr: 0.3
  betas: [0.9, 0.99]
  eps: 1.0e-08
  weight_decay: 0.1
  clip: 1
  schedule: constant
  warmup: 0
  min_lr: 0.03
  decay_steps: 6
checkpoint:
  every: 500
  keep: 1
  async: auto
eval:
  every: 2
  batches: 100
  prompt: null
  tokens: 4
  device: "cpu"
  timeout: 3600
log:
  every: 1
  name: "run"
