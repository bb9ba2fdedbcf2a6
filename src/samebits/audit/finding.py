"""What an audit found, for people and for programs."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from samebits.pipeline.evaluate.formatting import format_scores
from samebits.run.differences import leaves
from samebits.run.verdict import MATCH, MISMATCH, UNCHECKED, printable_text, shorten

_EXIT_CODES = {"match": MATCH, "spot check passed": MATCH, "mismatch": MISMATCH}
_MOST_SHOWN = 8
WEIGHTS, METRICS = "results/model/weights.npz", "results/metrics.json"
UNRECORDED_COPY = "git holds a copy that dvc.lock does not record"
_MACHINE = "{processor}, {system}, Python {python}, torch {torch}"

Verdict = Literal["match", "spot check passed", "mismatch", "could not check"]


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
        files = ", ".join(shorten(self.differing, 20))
        changes = f"read what differs from release {self.release}: {files}"
        if self.is_independent:
            return changes if self.differing else f"release {self.release}, unmodified"
        doubt = "this samebits is the project's own copy, and cannot vouch for itself"
        return f"{doubt}; {changes if self.differing else 'audit with one installed elsewhere'}"


@dataclass
class Finding:
    """What an audit found. `--json` prints these fields, and docs/audit.md lists them."""

    machine: dict[str, str]
    verdict: Verdict = "could not check"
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
        return _EXIT_CODES.get(self.verdict, UNCHECKED)

    @property
    def file(self) -> str | None:
        return self.differences[0].file if self.differences else None

    def set_mismatch(self, stage: str, differences: list[Difference]) -> None:
        self.verdict, self.stage, self.differences = "mismatch", stage, differences

    def as_json(self) -> str:
        return json.dumps(
            {"format_version": 1, "file": self.file} | asdict(self), indent=2, default=str
        )

    def as_text(self) -> str:
        lines = [self._headline()]
        for difference in self.differences[:_MOST_SHOWN]:
            lines.append(f"  {difference.file}")
            lines += [f"    {line}" for line in shorten(difference.details, _MOST_SHOWN)]
        if len(self.differences) > _MOST_SHOWN:
            lines.append(f"  and {len(self.differences) - _MOST_SHOWN} more files")
        labelled = [
            ("checked", not self.exit_code and self.spot),
            *(("source", source) for source in self.sources if not self.exit_code),
            *((name, format_scores((self.scores or {}).get(name, {}))) for name in ("val", "test")),
            *(
                (name, format_scores(dict(leaves(values))))
                for name, values in self.metrics.items()
                if not self.scores or name != METRICS
            ),
            ("weights", self.weights_sha256 and f"sha256 {self.weights_sha256}"),
            ("library", self.library),
            *(("read outside the revision", name) for name in shorten(self.outside, 20)),
            *(
                ("the run warned", text)
                for text in shorten(self.warnings, 20)
                if not self.exit_code
            ),
            ("machine", _MACHINE.format(**self.machine)),
            ("trained on", self.machine.get("device")),
            *(("likely cause", cause) for cause in self.causes),
            *(("notice", notice) for notice in self.notices),
        ]
        lines += [f"{label}: {text}" for label, text in labelled if text]
        return printable_text(lines)

    def _headline(self) -> str:
        commit = (self.commit or "")[:12]
        if self.verdict == "match":
            return f"match: {commit} gives every output that its dvc.lock records"
        if self.verdict == "spot check passed":
            return f"spot check passed: {commit} gives the outputs that were recomputed, not all"
        if self.verdict == "mismatch":
            return f"mismatch: {commit} first differs in stage {self.stage}, at {self.file}"
        return f"could not check: {self.reason}".replace("\n", " ")
