target: class
task: classify
decode: {}
split:
  test: 0.2
  val: 0.3
filter:
  normalize: standard
train:
  hidden: [128, 128]
  dropout: 0.2
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.01
  schedule: cosine
  batch_size: 32
  epochs: 100
