"""Take the user's mirror and credentials, and nothing else, from uv's and pip's settings."""

import configparser
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from accelci import config, files
from accelci.errors import UsageError

# Variables for reaching an index or for caching. None changes what gets resolved.
_HARMLESS = re.compile(
    r"UV_(CACHE_DIR|NO_CACHE|LINK_MODE|HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS"
    r"|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR|INDEX_\w+_(USERNAME|PASSWORD))"
)
_FROM_UV_FILES = {
    "allow-insecure-host": "UV_INSECURE_HOST",
    "cache-dir": "UV_CACHE_DIR",
    "index-url": "UV_DEFAULT_INDEX",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "link-mode": "UV_LINK_MODE",
    "native-tls": "UV_SYSTEM_CERTS",
    "system-certs": "UV_SYSTEM_CERTS",
}
_FROM_PIP = {
    "cert": "SSL_CERT_FILE",
    "index-url": "UV_DEFAULT_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
}


def uv_environment(
    project: config.Project, env: Mapping[str, str], has_own_default: bool = False
) -> dict[str, str]:
    """Return uv's environment. Later sources win, and a project's own default index beats pip's."""
    result = dict(_pip_files(env)) | dict(_uv_files(project.root, env))
    for key, variable in _FROM_PIP.items():
        if value := env.get("PIP_" + key.upper().replace("-", "_")):
            result[variable] = value
    if has_own_default:
        result.pop("UV_DEFAULT_INDEX", None)
    for name, value in env.items():
        if _HARMLESS.fullmatch(name) or not name.startswith(("UV_", "PIP_")):
            result[name] = value
    if index := project.settings.index or env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL"):
        result["UV_DEFAULT_INDEX"] = index
    if project.settings.extra_indexes:
        result["UV_INDEX"] = " ".join(project.settings.extra_indexes)
    if project.settings.index_strategy:
        result["UV_INDEX_STRATEGY"] = project.settings.index_strategy
    result.setdefault("UV_HTTP_TIMEOUT", f"{project.settings.index_timeout:.0f}")
    result.pop("PYTHONPATH", None)  # Builds must not import from it.
    return result


def tls_options(project: config.Project, host: str) -> dict[str, Any]:
    """Return the arguments that make `requests` trust what uv trusts."""
    import ssl

    env = uv_environment(project, os.environ)
    system = ssl.get_default_verify_paths()
    verify = env.get("SSL_CERT_FILE") or env.get("SSL_CERT_DIR", "").partition(os.pathsep)[0]
    if not verify and {env.get("UV_SYSTEM_CERTS"), env.get("UV_NATIVE_TLS")} & {"1", "true"}:
        verify = system.cafile or system.capath
    insecure = {
        urlsplit(f"//{h.rpartition('//')[2]}").netloc
        for h in env.get("UV_INSECURE_HOST", "").split()
    }
    is_insecure = insecure & {"*", host, host.rpartition(":")[0]}
    return {"verify": False if is_insecure else verify or None, "cert": env.get("SSL_CLIENT_CERT")}


def _config_folders(env: Mapping[str, str]) -> list[Path]:
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    home = Path(env.get("HOME", "/"))
    return [Path("/etc"), *map(Path, system), Path(env.get("XDG_CONFIG_HOME") or home / ".config")]


def _pip_files(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    home = Path(env.get("HOME", "/"))
    *system, user = _config_folders(env)
    paths = [
        Path("/etc/pip.conf"),
        *(folder / "pip/pip.conf" for folder in system),
        home / ".pip/pip.conf",
        home / "Library/Application Support/pip/pip.conf",
        user / "pip/pip.conf",
    ]
    if chosen := env.get("PIP_CONFIG_FILE"):
        paths = [] if chosen == "/dev/null" else [*paths, Path(chosen)]
    for path in filter(_is_readable, paths):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(files.read_text(path))
        except configparser.Error:  # The error quotes the line, which may hold a password.
            raise UsageError(f"{path} is not a valid pip config file. Fix or remove it.") from None
        for section in filter(parser.has_section, ("global", "install")):
            for key, value in parser.items(section):
                if variable := _FROM_PIP.get(key.replace("_", "-")):
                    yield variable, " ".join(value.split())


def _uv_files(root: Path, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    paths = [folder / "uv/uv.toml" for folder in _config_folders(env)]
    own = [root / "pyproject.toml", root / "uv.toml"]
    paths = [Path(chosen)] if (chosen := env.get("UV_CONFIG_FILE")) else paths + own
    for path in filter(_is_readable, paths):
        table = config.read_toml(path)
        if path.name == "pyproject.toml":
            table = config.read_pyproject(path.parent).get("tool", {}).get("uv", {})
        if path in own and not chosen:  # The project's indexes reach uv with its other settings.
            table = {key: value for key, value in table.items() if not key.startswith("index")}
        for key, kind, noun in (("pip", dict, "a table"), ("index", list, "a list of tables")):
            if not isinstance(table.get(key, kind()), kind):
                raise UsageError(f"{files.shown(path)}: `{key}` must be {noun}.")
        for key, value in (table | table.get("pip", {})).items():
            if key in _FROM_UV_FILES:
                yield _FROM_UV_FILES[key], _as_text(value)
        for index in table.get("index", []):
            if isinstance(index, dict) and index.get("default") and "url" in index:
                # uv needs the name to find UV_INDEX_<NAME>_PASSWORD.
                name = f"{index['name']}=" if "name" in index else ""
                yield "UV_DEFAULT_INDEX", f"{name}{index['url']}"


def _is_readable(path: Path) -> bool:
    try:
        with path.open("rb"):
            return True
    except OSError:
        return False


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
