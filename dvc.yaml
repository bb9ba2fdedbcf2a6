# A stage depends on the folders that can change its output, so an edit reruns no more than that.
stages:
  check:  # it reruns when any setting changes, and its outputs seldom do
    cmd: python -m stages.check
    deps:
      - stages/check.py
      - src/models
      - src/samebits/pipeline/check
      - src/samebits/pipeline/split/settings.py
      - src/samebits/pipeline/filter/settings.py
      - src/samebits/pipeline/train/settings.py
      - src/samebits/pipeline/train/recipe.py
      - src/samebits/readers/settings.py
      - src/samebits/data
      - src/samebits/project
      - src/samebits/base
    params: [params.yaml: ]
    outs: [data/checked, data/model_task]

  fetch:
    cmd: python -m stages.fetch
    deps:
      - data/checked
      - data/catalog/${dataset}/source
      - stages/fetch.py
      - src/samebits/pipeline/fetch
      - src/samebits/project
      - src/samebits/base
    params: [dataset]
    outs: [data/raw]

  decode:
    cmd: python -m stages.decode
    deps:
      - data/raw
      - data/catalog/${dataset}/source/source.yaml
      - stages/decode.py
      - src/samebits/pipeline/decode
      - src/samebits/readers
      - src/samebits/data
      - src/samebits/project
      - src/samebits/base
    params: [dataset, decode, "data/catalog/${dataset}/defaults.yaml": [decode]]
    outs: [data/decoded]

  split:
    cmd: python -m stages.split
    deps:
      - data/decoded
      - stages/split.py
      - src/samebits/pipeline/split
      - src/samebits/data
      - src/samebits/project
      - src/samebits/base
    params: [target, split, "data/catalog/${dataset}/defaults.yaml": [target, split]]
    outs: [data/split]

  filter:
    cmd: python -m stages.filter
    deps:
      - data/decoded
      - data/split
      - data/model_task
      - stages/filter.py
      - src/samebits/pipeline/filter
      - src/samebits/data
      - src/samebits/project
      - src/samebits/base
    params: [target, filter, train.task, "data/catalog/${dataset}/defaults.yaml": [target, task, filter]]
    outs: [data/filtered]

  train:
    cmd: python -m stages.train
    deps:
      - data/decoded
      - data/filtered/train.npy
      - data/filtered/val.npy
      - data/filtered/preprocessing.json
      - data/filtered/row_use.json
      - data/pretrained
      - stages/train.py
      - src/models
      - src/samebits/pipeline/train
      - src/samebits/nn
      - src/samebits/data
      - src/samebits/project
      - src/samebits/mode
      - src/samebits/base
    params: [train, "data/catalog/${dataset}/defaults.yaml": [train]]
    outs: [results/model, results/history.csv, results/snapshots]

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - data/decoded
      - data/filtered
      - results/model
      - results/history.csv
      - stages/evaluate.py
      - src/samebits/pipeline/evaluate
      - src/samebits/nn
      - src/samebits/data
      - src/samebits/project
      - src/samebits/mode
      - src/samebits/base
    outs: [results/plots, results/predictions.csv, results/settings.json]
    metrics: [results/metrics.json]

# The settings with every blank filled in: the `used.` columns of `dvc exp show`.
params: [results/settings.json]

plots:
  - Training loss: {x: epoch, y: {results/history.csv: train_loss}}
  - Validation loss: {x: epoch, y: {results/history.csv: val_loss}}
  - results/plots
