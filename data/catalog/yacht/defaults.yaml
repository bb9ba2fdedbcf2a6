target: Residuary.resistance
task: regress
decode: {}
split:
  test: 0.2
  val: 0.3
filter:
  normalize: standard
train:
  hidden: [64, 64]
  dropout: 0
  optimizer: adamw
  lr: 0.03
  weight_decay: 0.03
  schedule: cosine
  batch_size: 44
  epochs: 1000
