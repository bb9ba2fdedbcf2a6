"""An HDF5 file of arrays of one length, which mean what those of an .npz do."""

from samebits.readers.formats.npz import SETTINGS, cells, read

__all__ = ["SETTINGS", "cells", "read"]
