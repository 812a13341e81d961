run:   {dir: run, device: cpu}
data:  {train: in.csv, val: in.csv}
model: {init: base}
train: {steps: 6, batch: 4, lr: 0.03, warmup: 0, schedule: constant, eps: 1e-4}
eval:  {every: 0, device: cpu}
