"""Draw a run's timeline as SVG, with one lane for each chip."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from accelci import log
from accelci.accelerators import ACCELERATORS
from accelci.records.model import PhaseResult, Record, TestResult
from accelci_pytest.protocol import Outcome, PhaseName

_LEFT, _TOP, _WIDTH, _LANE = 90, 58, 1000, 22
_COLOURS = {"passed": "#3b7dd8", "failed": "#d1242f", "flaky": "#e69f00", "other": "#9aa4ae"}
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60, 120, 300, 600, 1800, 3600, 36000)


@dataclass
class _Bar:
    start: float
    end: float
    kind: str
    title: str
    count: int = 1


def _lane_names(record: Record) -> list[str]:
    assert record.hardware is not None
    lanes = record.phases[0].lanes or [{}]
    if record.simulated:  # No chip was there to be busy or idle.
        return [f"worker {number}" for number in range(len(lanes))]
    return ACCELERATORS[record.accelerator].lane_names(record.hardware, lanes)


def utilisation(record: Record) -> float:
    """Return the share of lane time in which a test ran.

    A multi-device test counts on every lane.
    """
    lanes, (single, multi) = len(_lane_names(record)), record.phases
    busy = sum(t.seconds for t in single.tests) / lanes + sum(t.seconds for t in multi.tests)
    return min(busy / ((single.seconds + multi.seconds) or 1), 1)


def _kind(test: TestResult) -> str:
    if test.outcome.is_bad:
        return "failed"
    return test.outcome if test.outcome in _COLOURS else "other"


def _bars(phase: PhaseResult, lane: int, pixel: float) -> Iterator[_Bar]:
    """Yield a lane's bars. Neighbours too thin to see become one, which bounds the file's size."""
    bar = None
    for test in phase.tests:
        is_on_lane = phase.name is PhaseName.MULTI or test.lane == lane
        if not is_on_lane or test.outcome is Outcome.UNCHANGED:
            continue
        end = test.start + test.seconds
        if bar and bar.kind == _kind(test) and end - bar.start < 2 * pixel:
            bar.end, bar.count = end, bar.count + 1
            continue
        if bar:
            yield bar
        bar = _Bar(test.start, end, _kind(test), f"{test.id}: {test.outcome}, {test.seconds:.2f} s")
    if bar:
        yield bar


def svg(record: Record) -> str:
    names, total = _lane_names(record), sum(phase.seconds for phase in record.phases) or 1
    scale, bottom = _WIDTH / total, _TOP + len(names) * _LANE
    size = {"width": str(_LEFT + _WIDTH + 30), "height": str(bottom + 52)}
    font = {"font-family": "sans-serif", "font-size": "12"}
    root = Element("svg", size | font, xmlns="http://www.w3.org/2000/svg")

    def box(x: float, y: float, width: float, height: float, fill: str) -> Element:
        place = {"x": x, "y": y, "width": width, "height": height}
        return SubElement(root, "rect", {key: f"{n:.1f}" for key, n in place.items()}, fill=fill)

    def label(x: float, y: float, text: str, anchor: str = "start") -> None:
        place = {"x": f"{x:.1f}", "y": f"{y:.1f}", "text-anchor": anchor}
        SubElement(root, "text", place).text = log.plain(text)

    box(0, 0, _LEFT + _WIDTH + 30, bottom + 52, "white")
    label(_LEFT, 20, f"{record.name} on {record.hardware_text}; {utilisation(record):.0%} busy")
    for lane, name in enumerate(names):
        label(_LEFT - 8, _TOP + lane * _LANE + 14, name, "end")
        box(_LEFT, _TOP + lane * _LANE, _WIDTH, _LANE - 3, "#eef1f4")
    left = float(_LEFT)
    for phase in (phase for phase in record.phases if phase.seconds):
        box(left, _TOP - 20, 1, bottom - _TOP + 20, "#444")
        label(left + 4, _TOP - 8, phase.name)
        for lane in range(len(names)):
            for bar in _bars(phase, lane, 1 / scale):
                width = max((bar.end - bar.start) * scale - 1, 1)
                shape = box(
                    left + bar.start * scale,
                    _TOP + lane * _LANE,
                    width,
                    _LANE - 3,
                    _COLOURS[bar.kind],
                )
                more = f", and {bar.count - 1} more" if bar.count > 1 else ""
                SubElement(shape, "title").text = log.plain(bar.title + more)
        left += phase.seconds * scale
    step = next((step for step in _TICKS if total / step <= 12), total)
    for tick in range(int(total / step) + 1):
        label(_LEFT + tick * step * scale, bottom + 14, f"{tick * step:g} s", "middle")
    for index, (kind, colour) in enumerate(_COLOURS.items()):
        box(_LEFT + index * 90, bottom + 28, 12, 12, colour)
        label(_LEFT + index * 90 + 17, bottom + 38, kind)
    return tostring(root, encoding="unicode")
