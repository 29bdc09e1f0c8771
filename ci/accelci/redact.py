"""Keeping credentials out of logs, locks and records."""

import re

# `git@` is ssh's account name and `${NAME}` is a reference; neither is a secret.
_USER_INFO = re.compile(r"(?<=://)(?!git@|(?:[\w-]+:)?\$\{\w+\}@)[^/\s]+@")
_SIGNED_QUERY = re.compile(
    r"([?&][\w-]*(?:token|sig|signature|key|secret|password|credential)=)[^&\s#'\"`)]+", re.I
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(^|_)(API)?KEYS?($|_)", re.I)


def urls(text: str) -> str:
    """The text with the credentials taken out of every URL in it."""
    return _SIGNED_QUERY.sub(r"\1****", _USER_INFO.sub("", text))


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))
