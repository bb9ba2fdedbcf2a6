"""A revision's stages, and what its dvc.lock claims. DVC reads and hashes, but runs nothing."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.repo import Repo
from dvc.repo.reproduce import plan_repro
from dvc.stage import PipelineStage
from dvc.stage.cache import _get_stage_hash
from dvc.stage.run import _make_cmd, get_executable

from samebits.base.errors import SamebitsError
from samebits.base.yaml12 import read_yaml


@dataclass(frozen=True)
class Output:
    name: str  # its path in the project
    path: Path
    claimed: str | None  # the MD5 of a file, or of a folder's listing with ".dir" after it
    _dvc: Any

    def current_hash(self) -> str | None:
        """Hash what lies there now, as DVC does."""
        return self._dvc.get_hash().value if self.path.exists() else None


class Stage:
    def __init__(self, stage: Any, root: Path) -> None:
        self._dvc, self.name, self.folder = stage, str(stage.addressing), Path(stage.wdir)
        lines = stage.cmd if isinstance(stage.cmd, list) else (stage.cmd or "").splitlines()
        self.commands: list[list[str]] = [_make_cmd(get_executable(), line) for line in lines]
        self._root, self._lines, self.outputs = root, lines, []
        for out in stage.outs:
            path = Path(out.fs_path)
            if out.protocol != "local" or not path.resolve().is_relative_to(root):
                raise SamebitsError(
                    f"{self.name} writes {out.def_path}, which lies outside the project, so it "
                    "cannot be run in a copy."
                )
            name = path.relative_to(root).as_posix()
            self.outputs.append(Output(name, path, out.hash_info.value, out))

    def unrecorded_inputs(self) -> list[str]:
        """Return the files, settings and command that are not as dvc.lock has them."""
        changed = ["its command"] if self._dvc.changed_stage() else []
        for dependency in self._dvc.deps:
            for path, how in dependency.workspace_status().items():
                changed += [f"{path}:{key}" for key in how] if isinstance(how, dict) else [path]
        return changed

    def reads(self, output: Output) -> bool:
        return any(Path(dep.fs_path).is_relative_to(output.path) for dep in self._dvc.deps)

    def outside_inputs(self) -> list[str]:
        """Return the files outside the project that its deps, their links or its commands name."""
        words = [
            word
            for line in self._lines
            for word in re.findall(r"(?<=[\s=<'\"])/[^\s'\";|>]+", line)
        ]
        found = [dep.def_path for dep in self._dvc.deps if dep.protocol != "local"]
        paths = [Path(dep.fs_path).resolve() for dep in self._dvc.deps if dep.protocol == "local"]
        paths += [p for p in map(Path, words) if os.path.isfile(p) and not os.access(p, os.X_OK)]
        return found + [str(path) for path in paths if not path.is_relative_to(self._root)]

    @property
    def is_plain_python(self) -> bool:
        return any("python" in line and "samebits" not in line for line in self._lines)

    def run_cache_key(self) -> str:
        return _get_stage_hash(self._dvc)


class Pipeline:
    """Every dvc.yaml's stages in `root`, the working directory. DVC writes to `scratch`."""

    def __init__(self, root: Path, scratch: Path) -> None:
        core, cache = {"site_cache_dir": str(scratch)}, {"dir": str(scratch / "cache")}
        self._repo = Repo(str(root), config={"core": core, "cache": cache})
        index = self._repo.index
        ordered = plan_repro(index.graph, [s for s in index.stages if isinstance(s, PipelineStage)])
        self.stages = [Stage(s, root) for s in ordered if isinstance(s, PipelineStage)]
        kept = [Stage(s, root) for s in ordered if not isinstance(s, PipelineStage)]
        self.sources = [output for stage in kept for output in stage.outputs]

    def close(self) -> None:
        self._repo.close()

    def makes(self, name: str) -> bool:
        outputs = (output for stage in self.stages for output in stage.outputs)
        return any(Path(name).is_relative_to(output.name) for output in outputs)

    def unmade_claims(self) -> Iterator[tuple[str, str]]:
        """Yield the stage and path of each output that a dvc.lock records and no stage makes."""
        made = {
            (Path(stage._dvc.path).with_name("dvc.lock"), stage._dvc.name, output._dvc.def_path)
            for stage in self.stages
            for output in stage.outputs
        }
        for lock in sorted(filter(Path.exists, {entry[0] for entry in made})):
            for name, stage in read_yaml(lock).get("stages", {}).items():
                paths = (out["path"] for out in stage.get("outs", []))
                yield from ((name, path) for path in paths if (lock, name, path) not in made)

    def metrics(self) -> list[str]:
        """Return the files that `dvc metrics show` prints."""
        listed = self._repo.index._metrics.items()
        paths = [Path(file).parent / name for file, names in listed for name in names]
        paths += [out.path for stage in self.stages for out in stage.outputs if out._dvc.metric]
        files = (f for x in paths for f in (sorted(x.rglob("*")) if x.is_dir() else [x]))
        return list(dict.fromkeys(os.path.relpath(file) for file in files if not file.is_dir()))
