"""Decode any format to the representation in `samebits.data.decoded`."""
