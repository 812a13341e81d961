run:   {dir: runs/encoder-finetune}
data:  {train: pairs.csv, holdout: 0.1}
model: {init: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
loss:  {margin: 0.3}
train: {objective: contrastive, epochs: 3, batch: 64, lr: 1e-4, betas: [0.9, 0.999], weight_decay: 0,
        schedule: linear, warmup_share: 0.1, min_lr: 0}
checkpoint: {every: 500}
eval:  {every: 500}
