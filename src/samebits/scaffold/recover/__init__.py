"""`samebits recover`: mend what a killed DVC has left. It starts in recover.py."""
