"""The algorithms behind the rules. They run on plain torch, below the mode.

Each uses only operations that IEEE 754 rounds one way, in a fixed order.
tests/mode/audit.py watches every operation that they hand to torch, to check that.
"""
