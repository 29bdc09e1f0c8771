"""Get the level's verdict on a program, word a rejection, and report the counts."""

import contextlib
import hashlib
import re
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from accelci_pytest.protocol import PluginPlan, ProgramJudged, ProgramStatus, TpuTarget
from accelci_pytest.simulation.findings import Ledger, Place, TpuFailure, as_reason, users_places
from accelci_pytest.simulation.jax_internals import lowering
from accelci_pytest.simulation.level import (
    Acceptance,
    CompileSettings,
    Level,
    Refused,
    Submission,
)

# Mosaic and XLA each have their own way to name a source line in a message.
_SOURCE_LINE = re.compile(r'"([^"\n]+\.py)"(?::| source_line=)(\d+)')
_LOCATION_LINE = re.compile(r"\nat location: loc\(.*")


def digest(*texts: str) -> str:
    return hashlib.sha256(" ".join(texts).encode(errors="replace")).hexdigest()


@dataclass(eq=False)
class Subject:
    """A program's name and key, for counting each program once."""

    name: str
    key: str = ""
    kernels: Mapping[str, str] = field(default_factory=dict)
    from_cache: bool = False
    definition: Place | None = None
    shapes: str = ""
    # A token for one compilation, which does not keep its modules alive.
    identity: object = field(default_factory=object)

    def identify(self, text: str, kernels: Mapping[str, str]) -> None:
        self.key = digest(text)
        self.kernels = {digest(identity): name for identity, name in kernels.items()}


class Judge:
    def __init__(
        self, plan: PluginPlan, level: Level, tpu: TpuTarget, ledger: Ledger, is_on: bool = True
    ) -> None:
        self._plan, self._level, self._tpu, self._ledger = plan, level, tpu, ledger
        self.is_on = is_on
        self.title = f"Simulated TPU {tpu.name} ({level.title})"
        self._counted: set[tuple[str, ProgramStatus]] = set()
        self._asked: set[str] = set()
        self._is_counting = True

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Keep accelci's own programs out of the counts."""
        self._is_counting = False
        try:
            yield
        finally:
            self._is_counting = True

    def verdict(
        self, subject: Subject, module: Any, settings: CompileSettings
    ) -> Acceptance | Refused:
        program = Submission(subject.name, subject.key, module, settings, not self._is_counting)
        with self._ledger.compiling():
            answer, subject.from_cache = self._level.verdict(self._tpu, program)
            if subject.key not in self._asked:
                self._asked.add(subject.key)
                self._ledger.last_progress = time.monotonic()
        return answer

    def note_use(self, subject: Subject, accepted: Acceptance) -> None:
        if self._is_counting:
            self._ledger.on_use(subject, accepted, self._tpu.hbm)

    def rejection(self, subject: Subject, error: BaseException) -> TpuFailure:
        """Describe an error from lowering or from the level, with the lines that it points to."""
        cause = error.__cause__ or error
        frames = [
            (frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__)
        ]
        named = [(file, int(line)) for file, line in _SOURCE_LINE.findall(str(cause))]
        written = users_places([*named, *reversed(frames), *lowering.source_frames(error)])
        reason = _LOCATION_LINE.sub("", f"{type(error).__name__}: {error}").rstrip()
        if "CustomSPMDPartitioning" in reason:
            reason += "\nlibtpu lacks custom_partitioning, on a real TPU too. Use shard_map."
        subject.key = subject.key or digest(subject.name, reason)
        return TpuFailure(f"{self.title} rejects {subject.name}: {reason}", tuple(written[:2]))

    def raise_rejection(self, subject: Subject, error: Exception, is_fatal: bool) -> NoReturn:
        """Count the rejection, and raise the error as a TPU would."""
        failure = self.rejection(subject, error)
        self.count_rejection(subject, failure)
        failure = failure.seen_from_here()
        failure.attach_to(error)
        if is_fatal:  # On a TPU the process would crash, so catching the error must not help.
            self._ledger.notes.unraised.append(failure)
        raise error

    def count_acceptance(self, subject: Subject, accepted: Acceptance) -> None:
        self.count(subject, self._level.name.accepted_status, warnings=accepted.warnings)

    def count_rejection(self, subject: Subject, failure: TpuFailure) -> None:
        reason = failure.message.removeprefix(f"{self.title} rejects {subject.name}: ")
        self.count(subject, ProgramStatus.REJECTED, reason)

    def count(
        self,
        subject: Subject,
        status: ProgramStatus,
        reason: str = "",
        compiler_failed: bool = False,
        warnings: Sequence[str] = (),
    ) -> None:
        if not (self.is_on and self._is_counting) or (subject.key, status) in self._counted:
            return
        self._counted.add((subject.key, status))
        kernels = {
            digest(self._tpu.name, identity)[:16]: n for identity, n in subject.kernels.items()
        }
        event = ProgramJudged(
            key=digest(self._tpu.name, subject.key)[:32],
            status=status,
            reason=as_reason(reason),
            from_cache=subject.from_cache,
            compiler_failed=compiler_failed,
            kernels=kernels,
            warnings=warnings,
        )
        self._plan.emit(event)
