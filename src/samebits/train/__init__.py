"""Train the MLP. All but `stage` and `saved` run with only torch, numpy and tqdm installed."""
