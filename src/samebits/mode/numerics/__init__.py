"""The algorithms behind the rules. They run on plain torch, below the mode.

Each uses only operations that IEEE 754 rounds one way, in a fixed order, or sums in which nothing
rounds. The editions differ here alone: grid/ is edition 1's, and edition 2 calls its kernels.
tests/mode/audit.py watches every operation that they hand to torch, to check that.
"""
