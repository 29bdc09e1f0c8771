"""Find and hide credentials by where they appear: in a URL, or under a name that looks secret."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

HIDDEN = "****"
_WORD = r"[\w.%~+=!$*-]"
# No part matches past the next `://`, so the search takes linear time.
_USER_INFO = re.compile(
    rf"""(?<=://)
    (?!git@|(?:[\w-]+:)?\$\{{\w+\}}@)  # ssh's account name and a reference are no secrets.
    (?:(?:{_WORD}|@)*
      :(?!\d+(?!{_WORD}|@))            # A port is no password.
      (?P<password>(?:(?!://|'[,:\]}})])[^\s"<>\\`@])*(?:@(?:{_WORD}|[\#&^])*)*)
     |(?P<token>(?:{_WORD}|@)+)
    )@""",
    re.VERBOSE,
)
_SIGNED_QUERY = re.compile(
    r"([?&][\w-]*(?:token|sig|signature|key|secret|password|credential)=)[^&\s#'\"`)<>\\]+",
    re.I,
)
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|AUTH(ORIZATION)?)S?(?![A-Z])"
    r"|(^|_)(API|ACCESS|SECRET|PRIVATE)?KEYS?($|_)",
    re.I,
)
# PWD alone is a folder, so endings need a word before them. In JAX and XLA, PASS is a compiler's.
_SECRET_ENDING = re.compile(
    r"(?!_*(JAX|XLA)_).+_(PASS|PWD?|PAT|CREDS|SAS|JWT|COOKIE|WEBHOOK(_URL)?"
    r"|CONN(ECTION)?_?STR(ING)?)|SSHPASS|PAT",
    re.I,
)
_MIN_TOKEN_LENGTH = 20  # What stands alone before a URL's `@` may also be an account's name.


def urls(text: str) -> str:
    """Return the text with the credentials taken out of every URL in it."""
    return _SIGNED_QUERY.sub(rf"\1{HIDDEN}", _USER_INFO.sub("", text))


def is_secret(variable: str, named: Collection[str] = ()) -> bool:
    """Tell whether a variable's name looks secret, or is among those `named` in config."""
    # JAX's keys are for random numbers, as in JAX_DEBUG_KEY_REUSE.
    name = variable.replace("KEY", "") if variable.startswith("JAX_") else variable
    return variable in named or bool(_SECRET_NAME.search(name) or _SECRET_ENDING.fullmatch(name))


def _secret_in(previous: str, arg: str) -> str:
    """Return the value in `arg` of a secret option such as --api-token, or an empty string."""
    flag, equals, value = arg.partition("=")
    if equals and _is_secret_flag(flag):
        return value
    return arg if _is_secret_flag(previous) and not arg.startswith("-") else ""


def _is_secret_flag(flag: str) -> bool:
    return flag.startswith("--") and "=" not in flag and is_secret(flag.replace("-", "_"))


def arguments(args: Sequence[str]) -> list[str]:
    secrets = map(_secret_in, ["", *args], args)
    return [
        urls(arg.removesuffix(secret) + HIDDEN if secret else arg)
        for arg, secret in zip(args, secrets, strict=True)
    ]


def command(argv: Sequence[str]) -> str:
    return shlex.join(arguments(argv))


def secrets_in(args: Sequence[str]) -> Iterator[str]:
    """Yield the values of secret options, and the credentials in URLs."""
    yield from map(_secret_in, ["", *args], args)
    for arg in args:
        for match in _USER_INFO.finditer(arg):
            if password := match["password"]:
                yield from (password, unquote(password))
            elif len(token := match["token"] or "") >= _MIN_TOKEN_LENGTH:
                yield token
        yield from (match[0].removeprefix(match[1]) for match in _SIGNED_QUERY.finditer(arg))
