# The encoder of tatoeba.yaml under the contrastive loss, on all of Tatoeba's Dutch-English pairs:
#   mkdir -p data/tatoeba
#   { printf 'src\ttrg\n'; paste train.nld train.eng; } >data/tatoeba/all.tsv
#   { printf 'src\ttrg\n'; paste test.nld test.eng; } >data/tatoeba/test.tsv
run:   {dir: runs/tatoeba-contrastive}
data:  {train: data/tatoeba/all.tsv, val: data/tatoeba/test.tsv, tokenizer: "unigram:4000"}
model: {kind: mexma, layers: 2, heads: 4, width: 128, ffn: 512, dropout: 0}
loss:  {margin: 0.2}
train: {objective: contrastive, steps: 750, batch: 128, lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0,
        schedule: linear, warmup: 50, min_lr: 0}
eval:  {every: 250, batches: all}
log:   {every: 50}
