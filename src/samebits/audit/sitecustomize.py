"""Python runs this as `sitecustomize` in each process of an audited stage.

An editable install has put the auditor's workspace on the path, and the revision takes its place.
It also notes the files that are read from outside the revision.
"""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module

if __name__ == "sitecustomize":
    with open(os.path.join(os.path.dirname(__file__), "audit.json"), encoding="utf-8") as given:
        job = json.load(given)
    sys.path[:] = [job["instead"].get(os.path.realpath(entry), entry) for entry in sys.path]

    def note(path: str, is_download: bool) -> None:
        with open(job["reads"], "ab") as file:
            file.write(os.fsencode(path) + b"\0")

    with suppress(SyntaxError, ImportError, TypeError):  # a stage may run an older Python
        import_module("samebits_watching").ReadWatcher(job["copy"], job["private"], note).install()
