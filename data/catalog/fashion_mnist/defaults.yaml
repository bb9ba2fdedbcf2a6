target: class
task: classify
decode: {}
split: {}
filter:
  normalize: none
train:
  hidden: [512, 512]
  dropout: 0.1
  optimizer: sgd
  lr: 0.05
  momentum: 0.9
  schedule: cosine
  batch_size: 128
  epochs: 30
