"""Choose nightly wheels. A missing nightly is an error, and no release takes its place."""

import datetime
from collections.abc import Mapping, Sequence

from packaging.version import Version

from accelci.errors import AccelciError, LibtpuMissing, Unavailable
from accelci.flavors.sources import Source, Wheel

ByDate = dict[datetime.date, Wheel]


def by_date(source: Source, name: str) -> ByDate:
    wheels = source.wheels(name)
    nightlies = {wheel.date: wheel for wheel in wheels if wheel.date}
    if not nightlies:
        instead = f", only releases up to {wheels[-1].version}" if wheels else ""
        raise _missing_error(source, name, f"nightly of {name}", instead)
    return nightlies


def exact(source: Source, name: str, version: Version) -> Wheel:
    for wheel in reversed(source.wheels(name)):
        if version in (wheel.version, Version(wheel.version.public)):
            return wheel
    raise _missing_error(source, name, f"{name} {version}")


def _missing_error(source: Source, name: str, what: str, instead: str = "") -> AccelciError:
    lack = f"no {what} for {source.interpreter} at {source}{instead}"
    if name.startswith("libtpu"):
        return LibtpuMissing(f"there is {lack}", source.variable)
    return Unavailable(f"There is {lack}. {source.remedy}")


def on_date(sources: Mapping[str, Source], date: datetime.date) -> dict[str, Wheel]:
    offers = {name: by_date(source, name) for name, source in sources.items()}
    if missing := [name for name in offers if date not in offers[name]]:
        nearest = min(_complete_dates(offers), key=lambda day: abs(day - date), default=None)
        hint = f"\nThe nearest complete date is {nearest}." if nearest else ""
        raise Unavailable(
            f"The nightly of {date} lacks {', '.join(missing)}.\n"
            + _describe(missing, sources, offers)
            + hint
        )
    return {name: offers[name][date] for name in offers}


def newest(
    sources: Mapping[str, Source], today: datetime.date, max_age_days: int
) -> dict[str, Wheel]:
    """Choose the last day that has every wheel, since a day's wheels appear one by one."""
    offers = {
        name: {day: wheel for day, wheel in by_date(source, name).items() if day <= today}
        for name, source in sources.items()
    }
    date = max(_complete_dates(offers), default=None)
    if date is None:
        problem = f"No date up to {today} has a nightly of all of {', '.join(offers)}."
    elif (age := (today - date).days) > max_age_days:
        problem = (
            f"The newest complete nightly is stale: {date} is {age} days old, "
            f"and nightly-max-age-days is {max_age_days}."
        )
    else:
        return {name: offers[name][date] for name in offers}
    raise Unavailable(f"{problem}\n{_describe(list(offers), sources, offers)}")


def _complete_dates(offers: Mapping[str, ByDate]) -> list[datetime.date]:
    return sorted(set.intersection(*map(set, offers.values())))


def _describe(
    names: Sequence[str], sources: Mapping[str, Source], offers: Mapping[str, ByDate]
) -> str:
    return "\n".join(
        f"  {name}: newest {max(offers[name], default='none')} at {sources[name]}. "
        + sources[name].remedy
        for name in names
    )
