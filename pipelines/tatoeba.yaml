# A small MEXMA from scratch, on 20,000 Dutch-English pairs from Tatoeba. First make the two tables:
#   mkdir -p data/tatoeba
#   { printf 'src\ttrg\n'; paste train.nld train.eng | head -n 20000; } >data/tatoeba/train.tsv
#   { printf 'src\ttrg\n'; paste test.nld test.eng; } >data/tatoeba/test.tsv
run:   {dir: runs/tatoeba}
data:  {train: data/tatoeba/train.tsv, val: data/tatoeba/test.tsv, tokenizer: "unigram:2000"}
model: {kind: mexma, layers: 2, heads: 4, width: 128, ffn: 512, dropout: 0,
        head_layers: 1, head_heads: 4, head_ffn: 512}
loss:  {mlm: 1, cls: 1, koleo: 0.05}
train: {steps: 2000, batch: 32, lr: 2e-3, betas: [0.9, 0.999], weight_decay: 0, clip: 1.2,
        schedule: cosine, warmup: 100, min_lr: 0}
eval:  {every: 250, batches: all}
log:   {every: 50}
