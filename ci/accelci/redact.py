"""This module keeps credentials out of logs, locks and records."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

# `git@` is ssh's account name and `${NAME}` is a reference; neither is a secret.
_USER_INFO = re.compile(
    r"(?<=://)(?!git@|(?:[\w-]+:)?\$\{\w+\}@)([^/\s]+|[^/\s:@]+:(?!\d+/)[^\s@]*)@"
)
_SIGNED_QUERY = re.compile(
    r"([?&][\w-]*(?:token|sig|signature|key|secret|password|credential)=)[^&\s#'\"`)]+", re.I
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(^|_)(API)?KEYS?($|_)", re.I)


def urls(text: str) -> str:
    """Return the text with the credentials taken out of every URL in it."""
    return _SIGNED_QUERY.sub(r"\1****", _USER_INFO.sub("", text))


def is_secret(variable: str) -> bool:
    # JAX's keys are for random numbers, as in JAX_DEBUG_KEY_REUSE.
    return bool(
        _SECRET_NAME.search(variable.replace("KEY", "") if variable[:4] == "JAX_" else variable)
    )


def arguments(args: Sequence[str]) -> list[str]:
    """Hide the values of options such as --api-token."""
    result = []
    for previous, arg in zip(["", *args], args, strict=False):
        flag, equals, _ = arg.partition("=")
        if equals and _is_secret_flag(flag):
            arg = f"{flag}=****"
        elif _is_secret_flag(previous) and "=" not in previous and not arg.startswith("-"):
            arg = "****"
        result.append(urls(arg))
    return result


def _is_secret_flag(flag: str) -> bool:
    return flag.startswith("--") and is_secret(flag.partition("=")[0].replace("-", "_"))


def known_secrets(text: str, env: Mapping[str, str]) -> str:
    """Hide the values of secret variables, which a failing test may have printed."""
    for name, value in env.items():
        if len(value) >= 8 and is_secret(name) and not value.startswith("/"):
            # A key of several lines may be printed, and is read back, a line at a time.
            for part in (value, *(line for line in value.splitlines() if len(line) >= 8)):
                text = text.replace(part, "****")
    return text


def command(argv: Sequence[str]) -> str:
    return shlex.join(arguments(argv))


def everything(text: str) -> str:
    return urls(known_secrets(text, os.environ))
