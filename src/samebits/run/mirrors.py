"""Caches that a guarded program may write to, while the real ones stay as they are."""

import os
import shutil
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.watching import within
from samebits.run.places import CACHE_VARIABLES

Filter = Callable[[str], bool]
_WRITTEN_IN_PLACE = (".lock", ".db", ".part")
_MOST_ENTRIES = 1000  # in each folder of `source`


def mirror(source: str, target: str, is_left_out: Filter) -> None:
    """Fill `target` with links to the files of `source`. Its deepest folders may be links too."""
    waiting, counts = deque([(source, target, "")]), Counter[str]()
    while waiting:
        real, own, branch = waiting.popleft()
        if real == f"{source}/{branch}" and is_left_out(real):
            continue
        with suppress(OSError):
            if os.path.isdir(real) and counts[branch] < _MOST_ENTRIES and not os.path.islink(own):
                os.makedirs(own, exist_ok=True)
                counts[branch] += len(names := os.listdir(real))
                waiting += ((f"{real}/{x}", f"{own}/{x}", branch or x) for x in names)
            elif os.path.isfile(real) and real.endswith(_WRITTEN_IN_PLACE):
                if not os.path.lexists(own):
                    shutil.copyfile(real, own)
            elif os.path.exists(real):
                os.symlink(real, own)


def mirror_caches(
    root: str, variables: Mapping[str, str], is_left_out: Filter = lambda path: False
) -> dict[str, str]:
    """Mirror, under `root`, each cache that `variables` name. Returns their new values."""
    found = {"DVC_SITE_CACHE_DIR": f"{root}/var/tmp/dvc"}
    for name in CACHE_VARIABLES:
        if name not in found and (given := variables.get(name)):
            real = os.path.abspath(os.path.expanduser(given))
            found[name] = root + real
            if not within(os.path.realpath(found[name]), root):
                raise SamebitsError(f"{name} leads out of the scratch folder. Unset it.")
            mirror(real, found[name], is_left_out)
    return found
