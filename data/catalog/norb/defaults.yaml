target: category
task: classify
decode:
  size: 28
  mode: left
split:
  group: instance
  val: 0.2  # one of the five training instances
filter:
  normalize: none
train:
  hidden: [512, 256]
  dropout: 0.1
  optimizer: adamw
  lr: 0.001
  weight_decay: 0.01
  schedule: cosine
  batch_size: 128
  epochs: 30
