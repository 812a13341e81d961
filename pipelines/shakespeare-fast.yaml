# shakespeare.yaml's model, taken to the same validation loss in a quarter of the steps by Muon.
#   millrace prepare --tokenizer char --out data input.txt
run:   {dir: runs/shakespeare-fast}
data:  {train: data/train.bin, val: data/val.bin, seq_len: 64}
model: {kind: gpt, layers: 4, heads: 4, width: 128}
train: {steps: 500, batch: 12, optimizer: muon, muon_lr: 0.02, lr: 3e-3,
        schedule: wsd, warmup: 30, decay_share: 0.6, min_lr: 0}
eval:  {every: 500, batches: all, prompt: "ROMEO:"}
