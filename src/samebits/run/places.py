"""Which files belong to a run, and where a check keeps them.

A check rebuilds the author's paths under a scratch folder, its `root`: /home/ada/study becomes
ROOT/home/ada/study. With the root left off, a path is the same in a run and in its check.
"""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from samebits.base.cache import cache_folder
from samebits.base.credentials import SECRET_FILES
from samebits.dvc_tools.watching import within

# What is read from a `system` or `settings` file is no input. A `cache` is no output either.
Kind = Literal["data", "settings", "system", "cache"]

CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "MPLCONFIGDIR"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX"),
    *("SAMEBITS_CACHE", "DVC_SITE_CACHE_DIR", "DVC_GLOBAL_CONFIG_DIR"),
)
_SETTINGS_VARIABLES = (
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"),
    *("REQUESTS_CA_BUNDLE", "FONTCONFIG_FILE", "FONTCONFIG_PATH", "TZDIR", "NETRC", "CUDA_HOME"),
)
_HOME_CACHES = (
    *(".cache", ".config", ".local", "Library", ".matplotlib", ".fontconfig", ".nv", ".triton"),
    *(".keras", ".ipython", ".conda", ".ssh", ".aws", ".azure", ".gnupg", ".docker", ".kube"),
)
_TRUSTED = ("huggingface", "torch", "openml", "samebits", "matplotlib", "fontconfig")  # in ~/.cache
DEVICES = ("/dev", "/proc", "/sys")
_CACHES = (*DEVICES, "/var/cache", "/var/tmp/dvc", "/Library/Caches")
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix", "/snap", "/var/lib"),
    *("/var/run", "/run/systemd", "/run/user", "/System", "/Library", "/private/etc"),
    *(f"/opt/{name}" for name in ("homebrew", "local", "conda", "cuda", "nvidia", "rocm", "intel")),
)
_TOOLS = re.compile(
    r"(^|/)(site-packages|dist-packages|__pycache__|\.git|\.dvc/(tmp|cache)|torchinductor_\w*)(/|$)"
)
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_WEIGHTS = re.compile(r"/((?:models|datasets)--[^/]+/snapshots/.+|(?<=/hub/)checkpoints/.+)")
_SETTINGS = (*SECRET_FILES, ".gitignore", ".gitattributes", ".dvcignore")


@dataclass
class Places:
    start: str  # the author's working folder
    home: str  # and home, and folder for temporary files
    temp: str
    shared: str  # see `Job`
    caches: list[str]  # this machine's
    system: list[str]
    homes: list[str]
    root: str = ""
    here: str = ""  # in a check: the checker's copy of `start`
    temporary: dict[str, None] = field(default_factory=dict)

    @classmethod
    def find(cls, start: str, home: str, temp: str, shared: str, *private: str) -> Self:
        """Collect this machine's caches and system folders. `private` are the receipt's files."""
        homes = _both_spellings([home, Path.home()])
        caches = [*_CACHES, str(cache_folder()), str(Path(__file__).parents[1]), shared, *private]
        caches += [os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)]
        caches += [os.path.join(folder, name) for folder in homes for name in _HOME_CACHES]
        system = [*_SYSTEM, sys.prefix, sys.base_prefix, sysconfig.get_path("stdlib")]
        system += [path for path in sys.path if path and any(Path(path).glob("*.dist-info"))]
        for name in ("PATH", "LD_LIBRARY_PATH", *_SETTINGS_VARIABLES):
            folders = filter(os.path.isabs, os.environ.get(name, "").split(os.pathsep))
            system += [x for x in folders if not within(x, start) or within(x, sys.prefix)]
        caches = [folder for folder in _both_spellings(caches) if not within(start, folder)]
        system = [folder for folder in _both_spellings(system) if not within(start, folder)]
        return cls(start, home, temp, shared, caches, system, homes)

    def original(self, path: str) -> str:
        """Return an absolute path as the author's run knew it."""
        if self.root and within(path, self.root):
            return path.removeprefix(self.root) or "/"
        return path

    def name(self, path: str) -> str:
        """Return a receipt's name for it: relative within the working folder, else absolute."""
        path = self.original(path)
        return os.path.relpath(path, self.start) if within(path, self.start) else path

    def path(self, name: str) -> str:
        """Return the author's path for a receipt's name."""
        return os.path.normpath(os.path.join(self.start, name))

    def kind(self, path: str) -> Kind:
        path = self.original(path)
        is_inside = within(path, self.start)
        if _TOOLS.search(path.removeprefix(self.start) if is_inside else path):
            return "cache"
        if within(path, *self.caches) or self._is_temporary(path):
            return "cache"
        for home in self.homes:
            hidden, _, rest = path.removeprefix(f"{home}/").partition("/")
            if hidden.startswith(".") and not within(self.start, f"{home}/{hidden}"):
                return "system" if rest else "cache"
        if os.path.basename(path) in _SETTINGS:
            return "settings" if is_inside or os.path.basename(path) in SECRET_FILES else "system"
        if within(path, *self.system):
            return "system"
        return "system" if not is_inside and _SHARED_LIBRARY.search(path) else "data"

    def is_recomputed(self, path: str) -> bool:
        """Whether it is in a cache that a check starts empty, since it may hold stale results."""
        path = self.original(path)
        named = [os.environ.get(name, "") for name in CACHE_VARIABLES if "XDG" not in name]
        if within(path, *filter(None, named), *self.system) or self.kind(path) != "cache":
            return False
        folders = [f"{home}/{name}" for home in self.homes for name in (".cache", "Library/Caches")]
        folders.append(os.environ.get("XDG_CACHE_HOME", ""))
        names = (path[len(x) + 1 :] for x in folders if x and within(os.path.dirname(path), x))
        return any(name.partition("/")[0] not in _TRUSTED for name in names)

    def holds_libraries(self, path: str) -> bool:
        """Whether it is one of the folders on the way to them, which resolving a path looks at."""
        return not within(path, self.start) and any(within(x, path) for x in self.system)

    def weights(self, path: str) -> str | None:
        """Return a receipt's name for a download in Hugging Face's or torch's cache."""
        found = _WEIGHTS.search(path)
        return f"cache:{found[1]}" if found and self.kind(path) == "cache" else None

    def note_temporary(self, path: str) -> None:
        """Note what `tempfile` has made. In a folder that the script chose, it may be a result."""
        if os.path.dirname(path := self.original(path)) == self.temp != self.start:
            self.temporary[path] = None

    def _is_temporary(self, path: str) -> bool:
        top = path.removeprefix(f"{self.temp}/").partition("/")[0]
        return f"{self.temp}/{top}" in self.temporary


def _both_spellings(folders: Iterable[Any]) -> list[str]:
    found = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
    return list(dict.fromkeys([*found, *map(os.path.realpath, found)]))
