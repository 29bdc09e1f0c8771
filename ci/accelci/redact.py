"""This module keeps credentials out of logs, locks and records."""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

HIDDEN = "****"
_WORD = r"[\w.%~+=!$*-]"
# No part reads on past the next `://`, so the search takes linear time.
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
    r"([?&][\w-]*(?:token|sig|signature|key|secret|password|credential)=)[^&\s#'\"`)]+", re.I
)
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|AUTH(ORIZATION)?)S?(?![A-Z])"
    r"|(^|_)(API|ACCESS|SECRET|PRIVATE)?KEYS?($|_)",
    re.I,
)
_MIN_LENGTH = 8  # A shorter value would turn up by chance.
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_-]{,14}|[A-Z_-]{,15}")


def urls(text: str) -> str:
    """Return the text with the credentials taken out of every URL in it."""
    return _SIGNED_QUERY.sub(rf"\1{HIDDEN}", _USER_INFO.sub("", text))


def is_secret(variable: str, named: Collection[str] = ()) -> bool:
    """`named` are the variables that config calls secret."""
    # JAX's keys are for random numbers, as in JAX_DEBUG_KEY_REUSE.
    return variable in named or bool(
        _SECRET_NAME.search(variable.replace("KEY", "") if variable[:4] == "JAX_" else variable)
    )


def _secret_in(previous: str, arg: str) -> str:
    """Return the end of an argument, if that is the value of an option such as --api-token."""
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


class Secrets:
    """These are the secret values in some variables and arguments, which a test may print."""

    def __init__(
        self,
        envs: Iterable[Mapping[str, str]],
        args: Sequence[str] = (),
        named: Collection[str] = (),
    ) -> None:
        values = {value for env in envs for value in _in_variables(env, named)}
        values.update(_in_arguments(args))
        forms = {form for value in values for form in _forms(value) if len(form) >= _MIN_LENGTH}
        words = set(filter(_PLAIN_WORD.fullmatch, forms))
        self._values = sorted(forms - words, key=len, reverse=True)
        self._words = [re.compile(rf"(?<![\w/.-]){word}(?![\w/-]|\.\w)") for word in sorted(words)]

    def hide_in_name(self, name: str) -> str:
        """A password such as `postgres` is also an ordinary word, and must rename no test."""
        for value in self._values:
            name = name.replace(value, HIDDEN)
        return urls(name)

    def hide(self, text: str) -> str:
        text = self.hide_in_name(text)
        for word in self._words:
            text = word.sub(HIDDEN, text)
        return text


def _in_variables(env: Mapping[str, str], named: Collection[str]) -> Iterator[str]:
    for name, value in env.items():
        if name in named or (is_secret(name) and not value.startswith("/")):
            yield value
        yield from _in_arguments(value.split())


def _in_arguments(args: Sequence[str]) -> Iterator[str]:
    yield from map(_secret_in, ["", *args], args)
    for arg in args:
        for match in _USER_INFO.finditer(arg):
            if password := match["password"]:
                yield from (password, unquote(password))


def _forms(value: str) -> Iterator[str]:
    """Yield the ways in which Python and pytest print a value. A key may come a line at a time."""
    yield from (value, *value.splitlines(), repr(value)[1:-1], json.dumps(value)[1:-1])
    yield value.encode("unicode_escape").decode()
    yield quote(value, safe="", errors="replace")
