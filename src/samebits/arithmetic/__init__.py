"""Arithmetic that gives the same bits on every machine. docs/arithmetic.md has the rules.

`streams` and `portable` need only numpy, so the stages before training never import torch.
"""
