# Each stage lists the code it imports, so an edit reruns only the stages that it can change.
# tests/pipeline/test_declarations.py fails when a list falls behind.
stages:
  fetch:
    cmd: python -m stages.fetch
    deps:
      - data/catalog/${dataset}/source
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/fetch.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/validation.py
      - src/samebits/source.py
      - src/samebits/fetch
    params:
      - dataset
    outs:
      - data/raw

  decode:
    cmd: python -m stages.decode
    deps:
      - data/raw
      - data/catalog/${dataset}/source/source.yaml
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/decode.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/validation.py
      - src/samebits/source.py
      - src/samebits/settings.py
      - src/samebits/arrays.py
      - src/samebits/decoded.py
      - src/samebits/images.py
      - src/samebits/memory.py
      - src/samebits/packed.py
      - src/samebits/parallel.py
      - src/samebits/arithmetic/__init__.py
      - src/samebits/arithmetic/portable.py
      - src/samebits/tables
      - src/samebits/formats
      - src/samebits/decode
    params:
      - dataset
      - decode
      - data/catalog/${dataset}/defaults.yaml: [decode]
    outs:
      - data/decoded

  split:
    cmd: python -m stages.split
    deps:
      - data/decoded
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/split.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/validation.py
      - src/samebits/settings.py
      - src/samebits/arrays.py
      - src/samebits/decoded.py
      - src/samebits/split
    params:
      - target
      - split
      - data/catalog/${dataset}/defaults.yaml: [target, split]
    outs:
      - data/split

  filter:
    cmd: python -m stages.filter
    deps:
      - data/decoded
      - data/split
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/filter.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/validation.py
      - src/samebits/settings.py
      - src/samebits/arrays.py
      - src/samebits/decoded.py
      - src/samebits/examples.py
      - src/samebits/memory.py
      - src/samebits/arithmetic/__init__.py
      - src/samebits/arithmetic/portable.py
      - src/samebits/arithmetic/streams.py
      - src/samebits/filter
    params:
      - target
      - filter
      - train.task
      - data/catalog/${dataset}/defaults.yaml: [target, task, filter]
    outs:
      - data/filtered

  train:
    cmd: python -m stages.train
    deps:
      - data/decoded
      - data/filtered/train.npy
      - data/filtered/val.npy
      - data/filtered/preprocessing.json
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/train.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/validation.py
      - src/samebits/settings.py
      - src/samebits/arrays.py
      - src/samebits/decoded.py
      - src/samebits/examples.py
      - src/samebits/memory.py
      - src/samebits/batches.py
      - src/samebits/arithmetic
      - src/samebits/filter/__init__.py
      - src/samebits/filter/preprocessing.py
      - src/samebits/train
    params:
      - train
      - data/catalog/${dataset}/defaults.yaml: [train]
    outs:
      - results/model
      - results/history.csv

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - data/decoded
      - data/filtered
      - results/model
      - stages/__init__.py
      - stages/project.py
      - stages/turns.py
      - stages/evaluate.py
      - src/samebits/__init__.py
      - src/samebits/errors.py
      - src/samebits/storage.py
      - src/samebits/processes.py
      - src/samebits/arrays.py
      - src/samebits/decoded.py
      - src/samebits/examples.py
      - src/samebits/memory.py
      - src/samebits/batches.py
      - src/samebits/arithmetic
      - src/samebits/filter/__init__.py
      - src/samebits/filter/preprocessing.py
      - src/samebits/train/__init__.py
      - src/samebits/train/layers.py
      - src/samebits/train/model.py
      - src/samebits/train/saved.py
      - src/samebits/evaluate
    outs:
      - results/plots
      - results/settings.json
    metrics:
      - results/metrics.json

# The settings with every blank filled in: the `used.` columns of `dvc exp show`.
params:
  - results/settings.json

plots:
  - Training loss:
      x: epoch
      y: {results/history.csv: train_loss}
  - Validation loss:
      x: epoch
      y: {results/history.csv: val_loss}
  - results/plots
