target: digit
task: classify
decode: {}
split:
  test: 0.2
  val: 0.2
filter:
  normalize: none
train:
  hidden: [128, 128]
  dropout: 0.1
  optimizer: adamw
  lr: 0.01
  weight_decay: 0.01
  label_smoothing: 0.1
  schedule: cosine
  batch_size: 64
  epochs: 60
