"""Keep the records of a large matrix in little memory, by packing each as soon as it is read."""

import dataclasses
import json
import zlib
from collections import Counter

from accelci.records.model import Record, TestResult
from accelci_pytest.protocol import Outcome

_OUTCOMES = list(Outcome)


class PackedRecord(Record):
    """Its phases hold no tests. `tests` unpacks their ids, outcomes and reasons for skipping."""

    _tests = zlib.compress(b"[]")
    _counts: tuple[tuple[Outcome, int], ...] = ()

    @classmethod
    def of(cls, record: Record, keeps_cost: bool = False) -> "PackedRecord":
        phases = [dataclasses.replace(phase, tests=[], not_run=[]) for phase in record.phases]
        packed = cls(**vars(record))
        packed.phases, packed.cost = phases, record.cost if keeps_cost else None
        rows = [(test.id, _OUTCOMES.index(test.outcome), test.skip_reason) for test in record.tests]
        packed._tests = zlib.compress(json.dumps(rows).encode(), level=1)
        packed._counts = tuple(record.counts.items())
        return packed

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(dict(self._counts))

    @property
    def tests(self) -> list[TestResult]:
        rows = json.loads(zlib.decompress(self._tests))
        return [TestResult(name, _OUTCOMES[code], skip_reason=why) for name, code, why in rows]
