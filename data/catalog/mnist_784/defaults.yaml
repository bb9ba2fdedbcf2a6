target: class
task: classify
decode: {}
split: {}
filter:
  normalize: none
train:
  hidden: [800, 800]
  dropout: 0.2
  optimizer: sgd
  lr: 0.05
  momentum: 0.9
  schedule: constant
  batch_size: 128
  epochs: 50
