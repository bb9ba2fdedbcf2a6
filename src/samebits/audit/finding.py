"""What an audit found, for people and for programs."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from samebits.pipeline.evaluate.svg import figures
from samebits.run.differences import leaves

# 2 is a mistyped command.
_EXIT_CODES = {"match": 0, "spot check passed": 0, "mismatch": 1, "could not check": 3}
_MOST_SHOWN = 8
WEIGHTS, METRICS = "results/model/weights.npz", "results/metrics.json"
_MACHINE = "{processor}, {system}, Python {python}, torch {torch}"


@dataclass(frozen=True)
class Difference:
    file: str
    details: list[str]


@dataclass(frozen=True)
class Spot:
    stretches: int
    checked: list[tuple[int, int]]  # from the end of one epoch to the end of another
    chance_to_miss: float  # one false stretch
    networks: list[str]  # whose each of those is, in an ensemble

    def __str__(self) -> str:
        epochs = ", ".join(
            f"{begin + 1} to {end}" + (f" of {network}" if network else "")
            for (begin, end), network in zip(self.checked, self.networks, strict=True)
        )
        return (
            f"the other stages, the initial state, the saved weights, and epochs {epochs}: "
            f"{len(self.checked)} of {self.stretches} stretches. One false stretch would have been "
            f"missed with a chance of {self.chance_to_miss:.0%}."
        )


@dataclass(frozen=True)
class Library:
    release: str
    differing: list[str]
    is_independent: bool  # the auditor's samebits is not the project's own copy

    def __str__(self) -> str:
        changes = (
            f"read what differs from release {self.release}: {', '.join(_few(self.differing, 20))}"
        )
        if self.is_independent:
            return changes if self.differing else f"release {self.release}, unmodified"
        doubt = "this samebits is the project's own copy, and cannot vouch for itself"
        return f"{doubt}; {changes if self.differing else 'audit with one installed elsewhere'}"


@dataclass
class Finding:
    """docs/audit.md describes each field, since `--json` prints them."""

    machine: dict[str, str]
    verdict: Literal["match", "spot check passed", "mismatch", "could not check"] = (
        "could not check"
    )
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
    metrics: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    library: Library | None = None
    spot: Spot | None = None

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    @property
    def file(self) -> str | None:
        return self.differences[0].file if self.differences else None

    def as_json(self) -> str:
        return json.dumps(
            {"format_version": 1, "file": self.file} | asdict(self), indent=2, default=str
        )

    def as_text(self) -> str:
        lines = [self._headline()]
        for difference in self.differences[:_MOST_SHOWN]:
            lines += [f"  {difference.file}", *(f"    {line}" for line in _few(difference.details))]
        if len(self.differences) > _MOST_SHOWN:
            lines.append(f"  and {len(self.differences) - _MOST_SHOWN} more files")
        labelled = [
            ("checked", not self.exit_code and self.spot),
            *(("source", source) for source in self.sources if not self.exit_code),
            *((name, figures((self.scores or {}).get(name, {}))) for name in ("val", "test")),
            *(
                (name, figures(dict(leaves(values))))
                for name, values in self.metrics.items()
                if not self.scores or name != METRICS
            ),
            ("weights", self.weights_sha256 and f"sha256 {self.weights_sha256}"),
            ("library", self.library),
            *(("read outside the revision", name) for name in _few(self.outside, 20)),
            *(("the run warned", text) for text in _few(self.warnings, 20) if not self.exit_code),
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
        if self.verdict == "spot check passed":
            return f"spot check passed: {commit} gives the outputs that were recomputed, not all"
        if self.verdict == "mismatch":
            return f"mismatch: {commit} first differs in stage {self.stage}, at {self.file}"
        return f"could not check: {self.reason}"


def _few(lines: list[str], most: int = _MOST_SHOWN) -> list[str]:
    rest = len(lines) - most
    return lines[:most] + [f"and {rest} more"] * (rest > 0)
