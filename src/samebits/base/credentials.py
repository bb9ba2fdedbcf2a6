"""Recognise credentials, so that no file or message holds one."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

SECRET_FILES = (".env", "config.local", ".netrc")
_SECRET_FILE = re.compile(
    r"(?i)secret|credential|password|(^|[._-])(token|api_?key)(\.json|\.txt|$)"
)
_MOST_SEARCHED = 1 << 20  # bytes
# Any other parameter of a URL may be what grants access.
_PLAIN_PARAMETERS = {"download", "dl", "raw", "inline", "export", "format", "version", "ref"}
_KNOWN_SHAPES = re.compile(
    r"\b(hf_[A-Za-z0-9]{30}|gh[opsur]_[A-Za-z0-9]{30}|github_pat_\w{20}|glpat-[\w-]{20}"
    r"|sk-[\w-]{0,12}[A-Za-z0-9]{20}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|xox[abprs]-\d|wandb_v1_\w{20}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.|Bearer\s+\S{8})|PRIVATE KEY-----"
    r"|://[^/\s]*:[^/\s]*@|https?://[^/\s]+@|://\S*[?&][\w-]*(?i:sig|signature|key|token|auth)="
)
_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|(^|_)(pwd|pw|pat|auth|authorization)|(db|user|proxy|smtp|ftp)_pass"
    r"|secret|credentials?|token"
    r"|(api|access|secret|private|auth|app|account|licen[cs]e|wandb|comet|openai|hf|kaggle)_?key)$"
)
# A tokenizer's tokens, and settings that count or choose them
_OTHER_TOKEN = re.compile(
    r"(^|_)(pad|eos|bos|unk|mask|sep|cls|eot|eod|sos|start|end|stop|special|placeholder|instance"
    r"|initializer|class|image|blank|max|min|num|n|per|first|last|next|use|add)_?token$"
)
_NO_VALUE = re.compile(r"(?i:|true|false|none|null|yes|no)|\$\{.*\}|[<\[].*[>\]]|--\w.*")
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?\s*[=:]\s*["']?([^\s,"'&]*)""")


def find_credential(arguments: Sequence[str]) -> str | None:
    """Return words for where a command line holds a credential, without quoting it, or None."""
    named = [pair for pair in pairwise(arguments) if re.fullmatch(r"--?[\w.-]+", pair[0])]
    named += [pair for argument in arguments for pair in _ASSIGNMENT.findall(argument)]
    for name, value in named:
        words = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if not _SECRET_NAME.search(words) or _NO_VALUE.fullmatch(value) or os.path.isfile(value):
            continue
        if not words.endswith("token") or not (_OTHER_TOKEN.search(words) or len(value) < 6):
            return f"the value of {name}"
    for place, argument in enumerate(arguments):
        if _KNOWN_SHAPES.search(argument):
            return f"argument {place}"
    return None


def holds_credential(path: str) -> bool:
    """Judge a file by its name, or by the shape of a well-known token near its start."""
    if (name := os.path.basename(path)) in SECRET_FILES or _SECRET_FILE.search(name):
        return True
    with open(path, encoding="latin-1") as file:
        return bool(_KNOWN_SHAPES.search(file.read(_MOST_SEARCHED)))


def without_credentials(url: str) -> str:
    """Return `url` itself, unless it has a user, or a parameter that may be a token."""
    if "://" not in url:
        return url
    # A password may hold a slash, if its owner forgot to quote it.
    plain = re.sub(r"://([^/?#]*:(?!\d+/)[^?]*|[^/?#]*)@", "://", url, count=1)
    address, *rest = re.split(r"[?#&;]", plain)
    names = {parameter.partition("=")[0].lower() for parameter in rest}
    return url if plain == url and names <= _PLAIN_PARAMETERS else address
