target: class
task: classify
decode: {}
split:
  test: 0.33
  val: 0
filter:
  normalize: standard
train:
  hidden: [64]
  dropout: 0.1
  optimizer: adamw
  lr: 0.003
  weight_decay: 10
  schedule: cosine
  batch_size: 32
  epochs: 30
