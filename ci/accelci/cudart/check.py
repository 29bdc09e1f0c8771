"""Run the linkage check over a set of files, and report the result."""

import dataclasses
import json
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci import log
from accelci.cudart import collect, facts, policy
from accelci.cudart.dependencies import Resolver
from accelci.errors import CheckFailed, Unavailable, UsageError, suggestion

_MODES = {"static": "static", "dynamic": "dynamic", "shared": "shared", "dlopen": "dynamic"}


def parse_mode(text: str) -> str:
    if text.lower() not in _MODES:
        raise UsageError(f"--mode: unknown mode {text!r}. {suggestion(text.lower(), _MODES)}")
    return _MODES[text.lower()]


@dataclass(frozen=True)
class Report:
    mode: str | None
    files: tuple[policy.Judgement, ...]

    def as_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1)

    def show(self) -> None:
        for file in self.files:
            verdict = f"{file.verdict:7} " if self.mode else ""
            log.info(f"{verdict}{file.linkage:10} {file.path}")
            for finding in file.findings:
                log.info(f"    {finding.severity}: {finding.message} {finding.fix}".rstrip())
        counts = Counter(file.linkage for file in self.files)
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
        log.info(f"Linkage of {len(self.files)} file(s): {kinds}.")

    def conclude(self) -> None:
        """Raise unless every file passed and, in static or shared mode, one is linked so."""
        for verdict, error, problem in (
            ("fail", CheckFailed, f"Not linked as {self.mode or 'expected'}"),
            ("unknown", Unavailable, "Could not be judged"),
        ):
            if paths := [file.path for file in self.files if file.verdict == verdict]:
                raise error(f"{problem}: {policy.listed(paths, limit=5)}.")
        if self.mode in ("static", "shared") and all(f.linkage != self.mode for f in self.files):
            raise CheckFailed(
                f"No file is linked to the {self.mode} CUDA runtime, so this is no {self.mode} "
                "build. Check the build's flags, and that the right files are checked."
            )


def check(
    patterns: Sequence[str],
    root: Path,
    rules: policy.Rules,
    selection: collect.Filter,
    library_path: Sequence[str],
) -> Report:
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        found = collect.binaries(patterns, root, Path(scratch))
        resolver = Resolver(library_path, (binary.path for binary in found), Path(scratch))
        # A library is judged once, under its own name rather than a link's.
        chosen: dict[Path, collect.Binary] = {}
        for binary in sorted(found, key=lambda binary: binary.path.is_symlink()):
            is_broken_wheel = binary.problem and binary.path.suffix == ".whl"
            keeps = collect.Filter((), selection.exclude) if is_broken_wheel else selection
            if keeps.keeps(binary.name):
                chosen.setdefault(Path(os.path.realpath(binary.path)), binary)
        if not chosen:
            left_out = f" --include and --exclude left out all {len(found)}." if found else ""
            raise UsageError(f"No binary matched {', '.join(patterns)}.{left_out}")
        read = {
            path: facts.Facts(damage=binary.problem) if binary.problem else facts.read(path)
            for path, binary in chosen.items()
        }
        closures = resolver.closures(read)
        files = [policy.judge(chosen[p].name, read[p], closures[p], rules) for p in chosen]
    return Report(rules.mode, tuple(sorted(files, key=lambda file: file.path)))
