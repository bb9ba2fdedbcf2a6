"""`samebits audit`: compute a revision again, and compare every output. It starts in audit.py."""
