"""`samebits verify` for a host without the package's other dependencies."""

import argparse

from samebits.base.errors import report_errors
from samebits.verify.check import update, verify

parser = argparse.ArgumentParser("python -m samebits.verify", description=__doc__)
parser.add_argument("--update", action="store_true", help="rewrite the reference from this CPU")
with report_errors():
    if parser.parse_args().update:
        update()
    else:
        verify()
