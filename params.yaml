# Blank means "this dataset's default", from data/catalog/NAME/defaults.yaml.
# samebits's docs/settings.md explains every key.
dataset: digits
target:               # a column or a factor
decode:
  seed: 0
  size:               # side of an image, in pixels
  stride:             # keep every k-th row
  mode:               # norb: left, right, stereo or all
  n:                  # rows of a generated set
  std:                # its noise
split:
  seed: 42
  test:               # a share, or a number of rows
  val:
  stratify:
  group:              # a column whose rows stay together
  column:             # a column that says train, val or test
  folds:              # for cross-validation: how many
  fold:               # the one to test on, from 0
filter:
  seed: 0
  classes:            # [3, 5]
  factors:            # [shape:cube, scale:4..7]
  n_train:
  n_val:
  n_test:
  replace:
  normalize:          # none, standard, robust or [mean, std]
  pool:               # an ensemble trains on the val rows too
train:
  seed: 0
  device: auto        # auto, cpu, cuda or mps
  arithmetic: exact   # exact or native
  task:               # classify, regress, denoise or reconstruct
  model:              # a file in src/models: mlp, cnn, transformer, resmlp, resnet
  options:            # that file's own: -S ++train.options.width=32
  hidden:             # the MLP's widths: [800, 800]
  dropout:            # the MLP's: one rate, or one before each layer
  members:            # an ensemble, with a member for each fold of the training rows
  bins:               # the size of each number's piecewise-linear embedding
  blend:              # train with and without the embedding, and blend the two
  optimizer:          # sgd or adamw
  lr:
  momentum:
  weight_decay:
  label_smoothing:
  class_weight:       # none, balanced, or a weight for each class
  shift:              # move training images by up to this many pixels
  schedule:           # constant, cosine or linear
  batch_size:
  epochs:
  patience:           # 0 turns early stopping off
  shards:             # cut each batch into parts, which SAMEBITS_PROCESSES=N processes can share
  snapshots:          # keep the training state this many times, for `samebits audit --spot`
