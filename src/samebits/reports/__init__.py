"""`samebits report`, in html_report.py, and `samebits compare`."""
