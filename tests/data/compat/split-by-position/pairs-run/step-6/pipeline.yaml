run:
  dir: "/tmp/project/run"
  seed: 1337
  device: "cpu"
  precision: auto
  threads: auto
  loaders: 1
  evaluators: 1
  ranks: 1
  launcher: "mpirun"
  max_restarts: 3
  backoff: 1
  hang_timeout: 120
data:
  train: ["/tmp/project/pairs/train.lmdb", "/tmp/project/pairs/train.lmdb"]
  val: null
  holdout: 5
  tokenizer: null
  seq_len: 8
  order: shuffle
  dtype: auto
  field: "auto"
  src_column: "src"
  trg_column: "trg"
  mask_probability: [0.4, 0.4]
model:
  kind: mexma
  init: null
  preset: none
  layers: 1
  heads: 1
  width: 4
  ffn: 16
  vocab: 18
  context: 8
  gelu: exact
  bias: auto
  dropout: 0
  attention_dropout: auto
  head_layers: 1
  head_heads: 1
  head_ffn: 8
  head_dense: 0
  head_dropout: auto
  head_init: torch
  pooler: auto
loss:
  mlm: 1
  cls: 1
  koleo: 0.01
train:
  steps: 6
  epochs: 0
  batch: 4
  accumulate: 1
  recompute: false
  optimizer: adamw
  lr: 0.03
  betas: [0.9, 0.99]
  eps: 1.0e-08
  muon_lr: 0.02
  muon_momentum: 0.95
  weight_decay: 0.1
  clip: 1
  schedule: constant
  warmup: 0
  warmup_share: 0
  warmup_kind: linear
  warmup_start: auto
  min_lr: 0.003
  decay_steps: 6
  decay_share: 0.2
  gamma: auto
  step_size: 1000
  milestones: null
checkpoint:
  every: 500
  keep: 2
  async: auto
  snapshot_every: 0
  snapshot_resumable: false
  resume: null
eval:
  every: 0
  batches: 100
  train_batches: 0
  prompt: null
  tokens: 100
  temperature: 0
  top_k: 0
  flores: null
  languages: ["all"]
  split: dev
  margin: ratio
  k: 4
  direction: src_to_trg
  compare: index
  augmented: null
  patience: 0
  min_delta: 0
  lag: auto
  tasks: ["all"]
  device: "cpu"
  timeout: 3600
log:
  every: 10
  name: "run"
  watch: 0
  tensorboard: false
  wandb: false
  wandb_project: null
  wandb_entity: null
  wandb_group: null
  wandb_tags: null
net:
  trainer: null
  loaders: null
  evaluators: null
  listen: null
  logger: null
  key: null
  known: null
