target:
task: reconstruct
decode:
  n: 10000
  std: 1.1
split:
  test: 0.2
  val: 0.2
filter:
  normalize: standard
train:
  hidden: [256, 64, 256]
  dropout: 0
  optimizer: adamw
  lr: 0.002
  schedule: cosine
  batch_size: 128
  epochs: 30
