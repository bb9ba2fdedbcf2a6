"""Check that this machine gives the reference bits. Needs only torch, numpy and tqdm."""
