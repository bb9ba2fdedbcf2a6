"""`samebits report`, in page.py, and `samebits compare`."""
