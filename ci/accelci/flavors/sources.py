"""List the wheels that a nightly index, a find-links page or a folder offers."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from accelci import config
from accelci.errors import LibtpuMissing, Unavailable, UsageError
from accelci.flavors import mirror, uv_errors
from accelci.flavors.interpreter import Interpreter

if TYPE_CHECKING:
    import pypi_simple
    import requests


@dataclass(frozen=True)
class Wheel:
    name: str
    version: Version
    filename: str
    location: str | Path  # A URL or a file.
    sha256: str | None = None

    @property
    def date(self) -> datetime.date | None:
        return nightly_date(self.version)


def nightly_date(version: Version) -> datetime.date | None:
    """Return the day in `X.devYYYYMMDD`. The nightly sources give no upload times."""
    day = version.dev or 0
    try:
        return datetime.date(day // 10000, day // 100 % 100, day % 100) if day > 10**7 else None
    except (ValueError, OverflowError):
        return None


class Source:
    def __init__(
        self, kind: str, location: str, project: config.Project, interpreter: Interpreter
    ) -> None:
        self.kind = kind
        self.interpreter = interpreter
        self._location = location
        self._project = project
        self._folder = None
        try:
            urlsplit(location).port  # noqa: B018
        except ValueError:
            raise UsageError(f"{kind} is not a valid URL. Percent-encode its password.") from None
        if not location.lower().startswith(("http://", "https://")):
            is_url = location.startswith("file://")
            self._folder = project.root / (unquote(urlsplit(location).path) if is_url else location)

    def __str__(self) -> str:
        return f"{self.kind} {self._location}"

    @property
    def variable(self) -> str:
        return f"ACCELCI_{self.kind.upper().replace('-', '_')}"

    @property
    def remedy(self) -> str:
        if self.kind == "wheels":
            return "Build the wheels first, or change the flavor's `wheels` folder."
        return f"{self.variable} replaces this source."

    def wheels(self, name: str | None = None) -> list[Wheel]:
        """List the wheels that this Python can install, highest version and best tag last."""
        rank = {tag: -position for position, tag in enumerate(self.interpreter.tags)}
        found = []
        for filename, location, sha256 in self._listing(name):
            with contextlib.suppress(InvalidWheelFilename):
                wheel_name, version, _, tags = parse_wheel_filename(filename)
                if name in (None, wheel_name) and (fits := [rank[t] for t in tags if t in rank]):
                    found.append(
                        (max(fits), Wheel(wheel_name, version, filename, location, sha256))
                    )
        return [wheel for _, wheel in sorted(found, key=lambda pair: (pair[1].version, pair[0]))]

    def names(self) -> set[str]:
        """List the packages in a folder, for any Python."""
        return {canonicalize_name(file.partition("-")[0]) for file, _, _ in self._listing(None)}

    def _listing(self, name: str | None) -> Iterator[tuple[str, str | Path, str | None]]:
        if self._folder is not None:
            if not self._folder.is_dir():
                problem = UsageError if self.kind == "wheels" else Unavailable
                raise problem(f"There is no folder at {self}. {self.remedy}")
            for path in self._folder.glob("*.whl" if self.kind == "wheels" else "**/*.whl"):
                yield path.name, path, None
            return
        for file in self._page(name).packages:
            if not file.is_yanked and self._allows(file.requires_python or ""):
                # `file.filename` is the link's text, which a find-links page is free to choose.
                filename = unquote(urlsplit(file.url).path).rpartition("/")[2]
                yield filename, file.url, file.digests.get("sha256", "").lower() or None

    def _page(self, name: str | None) -> "pypi_simple.ProjectPage":
        import pypi_simple  # Slow to import, and only a nightly flavor needs it.

        is_index = self.kind == "nightly-index"
        url = f"{self._location.rstrip('/')}/{name}/" if is_index else self._location
        # pypi_simple's own client reads no find-links page, and sends credentials to any host.
        with self.get(url) as response:
            try:
                return pypi_simple.ProjectPage.from_html(name or "", response.content, response.url)
            except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
                raise Unavailable(f"Cannot read {self}: {error}\n{self.remedy}") from None

    def _allows(self, requires_python: str) -> bool:
        try:
            python = self.interpreter.markers["python_full_version"]
            return SpecifierSet(requires_python).contains(python, prereleases=True)
        except InvalidSpecifier:
            return True

    @contextlib.contextmanager
    def get(self, url: str) -> Iterator["requests.Response"]:
        """Yield a streamed response. Credentials in the source's URL go to that host alone."""
        import requests  # Slow to import, and `nox -R` never needs it.
        from urllib3.util import Retry

        own, target = urlsplit(self._location), urlsplit(url)
        auth = None
        if own.username and (own.scheme, own.netloc.rpartition("@")[2]) == target[:2]:
            auth = (unquote(own.username), unquote(own.password or ""))
        retry = Retry(
            2,
            backoff_factor=0.5,
            status_forcelist=(429, 500, 502, 503, 504),
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        options = mirror.tls_options(self._project, target.netloc.rpartition("@")[2])
        options["timeout"] = self._project.settings.index_timeout
        try:
            with requests.Session() as session:
                session.mount(target.scheme, requests.adapters.HTTPAdapter(max_retries=retry))
                with session.get(url, auth=auth, stream=True, **options) as response:
                    response.raise_for_status()
                    yield response
        except requests.RequestException as error:
            status = getattr(error.response, "status_code", None)
            if self.kind == "libtpu-links" and status in uv_errors.REFUSING_STATUSES:
                raise LibtpuMissing(f"{self} answers {status}", self.variable) from None
            raise Unavailable(f"Cannot read {self}: {error}\n{self.remedy}") from None


def for_flavor(
    project: config.Project, flavor: config.Flavor, interpreter: Interpreter
) -> dict[str, Source]:
    locations = {
        "nightly-index": project.settings.nightly_index,
        "libtpu-links": project.settings.libtpu_links,
        "wheels": flavor.wheels,
    }
    return {kind: Source(kind, at, project, interpreter) for kind, at in locations.items() if at}


def nightly_source_kind(package: str) -> str:
    return "libtpu-links" if package.startswith("libtpu") else "nightly-index"
