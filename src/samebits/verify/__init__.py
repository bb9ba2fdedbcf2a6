"""Check that this machine gives the reference bits. Needs only torch, numpy, llvmlite and tqdm."""
