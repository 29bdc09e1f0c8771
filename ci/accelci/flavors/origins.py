"""Note in a lock which of the project's indexes a package is from, and install it from there."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from accelci import redact
from accelci.errors import UsageError
from accelci.flavors import uv_project
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.uv_settings import Table

_FROM = re.compile(r"^([\w.-]+)==.*\n(?: +--hash.*\n)* +# from (\S+)", re.M)


def noted(entries: Sequence[Entry], output: str, inputs: Inputs) -> Iterator[Entry]:
    """Yield the entries with their `index` set, from uv's output with --emit-index-annotation."""
    urls, indexes = dict(_FROM.findall(output)), _Indexes(entries, inputs)
    for entry in entries:
        url = _plain(urls.get(entry.name, ""))
        names = (index["name"] for index in indexes.of(entry) if _plain(index["url"]) == url)
        yield dataclasses.replace(entry, index=next(names, None))


def ties(lock: Lock, inputs: Inputs) -> dict[str, Table]:
    if "uv-settings" not in lock.header:  # Such a lock has no `# index:` comments.
        return inputs.ties
    found, indexes = {}, _Indexes(lock.entries, inputs)
    for entry in lock.entries:
        if entry.name and entry.index:
            if not (fitting := [each for each in indexes.of(entry) if each["name"] == entry.index]):
                raise UsageError(
                    f"The lock takes {entry.name} from the index {entry.index!r}, and the project "
                    "does not. Make a new lock, or check out the commit that it is for."
                )
            found[entry.name] = fitting[0]
    return found


class _Indexes:
    """The indexes that packages may be tied to. uv follows each local folder's sources too."""

    def __init__(self, entries: Iterable[Entry], inputs: Inputs) -> None:
        folders = filter(None, (entry.folder(inputs.project.root) for entry in entries))
        self._ties = inputs.ties
        self._projects = [inputs.uv_project]
        self._projects += [uv_project.of_dependency(each.resolve()) for each in folders]

    def of(self, entry: Entry) -> list[Table]:
        name = entry.name or ""
        own = [self._ties[name]] if name in self._ties else []
        return own + [index for project in self._projects for index in project.indexes_for(name)]


def _plain(url: str) -> str:
    return redact.urls(url).rstrip("/")
