"""`samebits audit`: compute a revision again, and compare every output. It starts in audit.py."""

from samebits.run import differences as differences  # tests/data/test_differences.py asks here
