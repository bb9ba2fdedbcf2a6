"""scikit-learn's digits.csv: on each line, 64 pixels from 0 to 16 and the digit."""

import numpy as np

from samebits.data.decoded import Factor
from samebits.readers.binary import damage_error
from samebits.readers.contents import Contents, Request

SETTINGS = {"size"}


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    try:
        table = np.loadtxt(path, np.uint8, delimiter=",", ndmin=2)
    except ValueError as error:
        raise damage_error(path, error) from None
    if table.shape[1] != 65 or table.max() > 16 or table[:, -1].max() > 9:
        raise damage_error(path, "a line must hold 64 pixels from 0 to 16, then a digit")
    images = table[:, :-1].reshape(-1, 1, 8, 8)
    digit = Factor("digit", tuple("0123456789"))
    return Contents(images.shape, np.uint8, [images], [digit], table[:, -1:], pixel_max=16)
