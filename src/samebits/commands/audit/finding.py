"""What an audit found, for people and for programs."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from samebits.evaluate.svg import figures

_EXIT_CODES = {"match": 0, "mismatch": 1, "could not check": 3}  # 2 is a mistyped command
_MOST_SHOWN = 8
_MACHINE = "{processor}, {system}, Python {python}, torch {torch}"


@dataclass(frozen=True)
class Difference:
    file: str
    details: list[str]


@dataclass
class Finding:
    """docs/audit.md describes each field, since `--json` prints them."""

    machine: dict[str, str]
    verdict: Literal["match", "mismatch", "could not check"] = "could not check"
    commit: str | None = None
    sources: list[str] = field(default_factory=list)
    matched: list[str] = field(default_factory=list)
    scores: dict[str, Any] | None = None
    weights_sha256: str | None = None
    stage: str | None = None
    differences: list[Difference] = field(default_factory=list)
    first_epoch: int | None = None
    reason: str | None = None
    causes: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    @property
    def file(self) -> str | None:
        return self.differences[0].file if self.differences else None

    def as_json(self) -> str:
        return json.dumps({"format_version": 1, "file": self.file} | asdict(self), indent=2)

    def as_text(self) -> str:
        lines = [self._headline()]
        for difference in self.differences[:_MOST_SHOWN]:
            lines += [f"  {difference.file}", *(f"    {line}" for line in _few(difference.details))]
        if len(self.differences) > _MOST_SHOWN:
            lines.append(f"  and {len(self.differences) - _MOST_SHOWN} more files")
        labelled = [
            *(("source", source) for source in self.sources if self.verdict == "match"),
            *((name, figures((self.scores or {}).get(name, {}))) for name in ("val", "test")),
            ("weights", self.weights_sha256 and f"sha256 {self.weights_sha256}"),
            ("machine", _MACHINE.format(**self.machine)),
            ("trained on", self.machine.get("device")),
            *(("likely cause", cause) for cause in self.causes),
            *(("notice", notice) for notice in self.notices),
        ]
        lines += [f"{label}: {text}" for label, text in labelled if text]
        # A claimed file is a stranger's text, and must not forge a line or steer the terminal.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)

    def _headline(self) -> str:
        commit = (self.commit or "")[:12]
        if self.verdict == "match":
            return f"match: {commit} gives every output that its dvc.lock records"
        if self.verdict == "mismatch":
            return f"mismatch: {commit} first differs in stage {self.stage}, at {self.file}"
        return f"could not check: {self.reason}"


def _few(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + [f"and {rest} more"] * (rest > 0)
