target: shape
task: classify
decode:
  size: 28
split:
  test: 0.2
  val: 0.2
filter:
  normalize: none
train:
  hidden: [256, 256]
  dropout: 0
  optimizer: adamw
  lr: 0.001
  weight_decay: 0.01
  schedule: cosine
  batch_size: 256
  epochs: 10
