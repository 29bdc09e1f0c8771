"""Keep the records of a large matrix in little memory, by packing each as soon as it is read."""

import dataclasses
import json
import zlib
from collections import Counter
from collections.abc import Sequence

from accelci.records.model import Record, TestResult
from accelci_pytest.protocol import Outcome

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


class PackedRecord(Record):
    """A record whose tests are compressed, and keep only their id, outcome and skip reason.

    Read them from `tests` and `failures`, since the phases' own lists are empty.
    """

    _tests = _failures = zlib.compress(b"[]")
    _counts: tuple[tuple[Outcome, int], ...] = ()

    @classmethod
    def of(cls, record: Record, keeps_cost: bool = False) -> "PackedRecord":
        packed = cls(**vars(record))
        packed.phases = [dataclasses.replace(p, tests=[], not_run=[]) for p in record.phases]
        packed.cost = record.cost if keeps_cost else None
        packed._tests, packed._failures = _packed(record.tests), _packed(record.failures)
        packed._counts = tuple(record.counts.items())
        return packed

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(dict(self._counts))

    @property
    def tests(self) -> list[TestResult]:
        return _unpacked(self._tests)

    @property
    def failures(self) -> list[TestResult]:
        return _unpacked(self._failures)


def _packed(tests: Sequence[TestResult]) -> bytes:
    # Three long lists are much quicker to read than a short one for each test.
    columns = [[getattr(test, name) for test in tests] for name in ("id", "outcome", "skip_reason")]
    return zlib.compress(json.dumps(columns).encode(), level=1)


def _unpacked(data: bytes) -> list[TestResult]:
    rows = zip(*json.loads(zlib.decompress(data)), strict=True)
    return [TestResult(name, _OUTCOMES[outcome], skip_reason=why) for name, outcome, why in rows]
