target: digit
task: classify
decode: {}
split:
  test: 0.2
  val: 0.2
filter:
  normalize: none
train:
  hidden: [256]
  dropout: 0.1
  optimizer: adamw
  lr: 0.01
  weight_decay: 0.01
  schedule: cosine
  batch_size: 64
  epochs: 40
