"""The scheduler, driven by workers that keep to xdist's protocol on a simulated clock."""

import json
import random
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from accelci.records import model, timings
from accelci.testrun import caches
from accelci_pytest.protocol import Timings
from accelci_pytest.store import SharedStore
from accelci_pytest.suite.scheduler import ByDuration


class Worker:
    def __init__(self, lane):
        self.gateway = SimpleNamespace(id=lane, spec=SimpleNamespace(accelci_lane=lane))
        self.queue, self.ran, self.shutting_down, self.ends = [], [], False, None

    def send_runtest_some(self, indices):
        assert not self.shutting_down
        self.queue += indices

    def shutdown(self):
        self.shutting_down = True


def play(seconds, lanes, known=None, modules=None, groups=None, crashes=()):
    """Run the scheduler. Return all workers, and the time at which the last test ended."""
    tests = list(seconds)
    config = SimpleNamespace(getvalue=lambda _: ["popen"] * lanes, getoption=lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        plan = SimpleNamespace(folder=folder, timings=lambda _: Timings(known or {}, modules or {}))
        Path(folder, "groups.json").write_text(json.dumps(groups or {}))
        scheduler, workers, now = ByDuration(config, None, plan), [], 0

        def start(lane):
            workers.append(Worker(lane))
            scheduler.add_node(workers[-1])
            scheduler.add_node_collection(workers[-1], tests)
            if scheduler.collection_is_completed:
                scheduler.schedule()

        for lane in range(lanes):
            start(lane)
    while True:
        for worker in scheduler.nodes:
            if scheduler.tests_finished:
                worker.shutdown()
            if worker.ends is None and len(worker.queue) >= 2 - worker.shutting_down:
                worker.ends = now + seconds[tests[worker.queue[0]]]
        if not (running := [worker for worker in scheduler.nodes if worker.ends is not None]):
            return workers, now
        worker = min(running, key=lambda worker: worker.ends)
        now, worker.ends, index = worker.ends, None, worker.queue.pop(0)
        worker.ran.append(tests[index])
        if index in crashes:
            assert scheduler.remove_node(worker) == tests[index]
            start(worker.gateway.id)
        else:
            scheduler.mark_test_complete(worker, index, seconds[tests[index]])


@given(st.data(), st.lists(st.floats(0, 9), max_size=60), st.integers(1, 8))
def test_no_timings_groups_or_crashes_lose_or_double_a_test(data, durations, lanes):
    seconds = {f"m{n // 7 % 5}.py::t{n}": value for n, value in enumerate(durations)}
    some = st.sampled_from([*seconds, "gone.py::t"])
    known = data.draw(st.dictionaries(some, st.floats(0, 1e5)))
    modules = data.draw(st.dictionaries(st.sampled_from(["m0.py", "m1.py"]), st.floats(0, 99)))
    groups = data.draw(st.dictionaries(some, st.sampled_from("ab")))
    crashes = data.draw(st.sets(st.integers(0, 60), max_size=4))
    workers, _ = play(seconds, lanes, known, modules, groups, crashes)
    assert Counter(test for worker in workers for test in worker.ran) == Counter(list(seconds))
    for group in "ab" if not crashes else "":
        assert sum(any(groups.get(test) == group for test in w.ran) for w in workers) <= 1


def test_quick_tests_in_batches_are_not_lost_in_a_crash():
    seconds = {f"m.py::t{n}": 0.001 for n in range(2000)}
    workers, _ = play(seconds, 3, crashes={100, 101, 1500})
    assert sorted(test for worker in workers for test in worker.ran) == sorted(seconds)


@given(st.integers(0, 1000))
def test_known_timings_come_close_to_the_limit(seed):
    generator = random.Random(seed)
    seconds = {f"m{n // 18}.py::t{n}": generator.lognormvariate(-2, 1.3) for n in range(280)}
    _, end = play(seconds, 8, known=seconds)
    assert end <= 1.03 * max(sum(seconds.values()) / 8, *seconds.values())


def test_modules_with_costly_fixtures_are_not_spread():
    seconds = {f"m{n // 20}.py::t{n}": 0.1 + n % 3 / 10 for n in range(320)}
    workers, _ = play(seconds, 8, known=seconds, modules={f"m{n}.py": 5 for n in range(16)})
    assert sum(len(list(groupby(w.ran, lambda test: test[:3]))) for w in workers) <= 16 + 8


def test_timings_merge_and_a_bad_file_counts_as_none(tmp_path):
    def run(*tests):
        return model.Record("x", "cpu", phases=[model.PhaseResult("single", tests=list(tests))])

    path = tmp_path / "timings.json"
    path.write_text('{"version": 1, "tests": {"a": NaN, "b": "x", "c": 2}, "modules": {}}')
    assert timings.read(path).tests == {"c": 2}
    path.write_text('{"version": 1, "tests": [')
    timings.merge(
        path,
        run(
            model.TestResult("m::a", seconds=6, setup_seconds=5),
            model.TestResult("m::b", seconds=2),
        ),
    )
    timings.merge(path, run(model.TestResult("n::c", seconds=3)))
    assert timings.read(path) == Timings({"m::a": 1, "m::b": 2, "n::c": 3}, {"m": 5, "n": 0})


def test_the_compilation_cache_drops_what_is_damaged_or_too_much(tmp_path):
    folder = tmp_path / "xla" / ("0" * 16)
    store, keys = SharedStore(str(folder)), [f"jit_f-{c * 64}" for c in "abc"]
    for key in keys:
        store.put(key, b"a" * 100_000)
    assert store.get(keys[0]) == b"a" * 100_000
    (folder / keys[0]).write_bytes((folder / keys[0]).read_bytes()[:-1])
    assert store.get(keys[0]) is None
    caches.prune(tmp_path, 250_000)
    assert len(list(folder.iterdir())) == 2
