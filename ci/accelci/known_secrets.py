"""Find the secrets that a run was given, and hide them however a program prints them."""

import base64
import contextlib
import html
import itertools
import json
import math
import mmap
import operator
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, quote_plus

from accelci import redact
from accelci.redact import HIDDEN

_MIN_LENGTH = 8  # A shorter value would turn up by chance.
_MIN_BESIDE_CUT = 4
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_-]{,14}|[A-Z_-]{,15}|\d+")
# Variables that only look secret: token counts, random seeds and a vocabulary's special tokens.
_NO_SECRET = re.compile(
    r"\w*(TOKEN|KEY)\w*=\d+|(\w+_)?(BOS|EOS|PAD|UNK|SEP|CLS|MASK)_TOKEN=.*", re.I
)
_RANDOM_RUN = re.compile(r"(?=[a-z+/]*[A-Z\d])(?=[A-Z+/]*[a-z\d])[A-Za-z\d+/]{16,}")
_UUID = re.compile(r"[\da-f]{8}-[\da-f-]{27}", re.I)
_CUT = re.compile(r"\.{3,}")
_PAIR = re.compile(r"(?:^|[;&,\s])([A-Za-z][\w.]*)=([^;&\s]+)")
# Well-known token formats are always hidden, since a test may read a token from a file.
_TOKEN = re.compile(
    r"""gh[oprsu]_[A-Za-z0-9]{36,} | github_pat_\w{50,} | glpat-[\w-]{20,}
    | hf_[A-Za-z0-9]{34,} | pypi-Ag[\w-]{60,} | sk-(?:proj|ant)-[\w-]{40,} | xox[abprs]-[\w-]{20,}
    | ya29\.[\w.-]{40,} | AIza[\w-]{35} | AKIA[A-Z0-9]{16} | ASIA[A-Z0-9]{16}
    | eyJ[\w-]{10,500}\.eyJ[\w-]{10,}\.[\w-]{10,}
    | -----BEGIN\ [A-Z ]{,20}PRIVATE\ KEY-----(?:(?:\s|\\+n|E\s)+[A-Za-z0-9+/=]{16,})+""",
    re.VERBOSE | re.ASCII,
)
_IN_BINARY = re.compile(
    rb"(?<=://)[\w.%~+-]{1,99}:[\w.%~+=!$*-]{1,999}(?=@) | " + _TOKEN.pattern.encode(), re.VERBOSE
)
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z ]{,20}PRIVATE KEY-----")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/]+=+$", re.M)
_MAX_KEY_LINES = 200

Span = tuple[int, int]


class Secrets:
    """The secret values in some variables and arguments, which a test may print."""

    def __init__(
        self,
        envs: Iterable[Mapping[str, str]],
        args: Sequence[str] = (),
        named: Collection[str] = (),
    ) -> None:
        values = {value for env in envs for value in _in_variables(env, named)}
        split = [word.strip("'\"") for arg in args for word in arg.split()]  # As in `sh -c`.
        values.update(redact.secrets_in(args), redact.secrets_in(split), *map(_in_table, args))
        values.update(*[_parts(value) for value in values])
        values = {value for value in values if len(value) >= _MIN_LENGTH}
        printed = {form for value in values for form in _printed(value) if len(form) >= _MIN_LENGTH}
        words = set(filter(_PLAIN_WORD.fullmatch, printed))
        self._words = [re.compile(rf"(?<![\w/.-]){word}(?![\w/-]|\.\w)") for word in sorted(words)]
        self._printed = sorted(printed - words)
        encoded = {form for value in values - words for form in _in_base64(value)}
        self._forms = sorted({*self._printed, *encoded}, key=len, reverse=True)
        # Skip JSON objects: they hold ordinary text too, and their secrets are in `values` already.
        plain = (value for value in values if not value.lstrip().startswith("{"))
        self._runs = sorted(
            {run for value in plain for run in _RANDOM_RUN.findall(value) + _UUID.findall(value)}
        )

    def hide_in_name(self, name: str) -> str:
        """Hide whole secrets, except plain words: the password `postgres` must rename no test."""
        for form in self._forms:
            name = name.replace(form, HIDDEN)
        return redact.urls(_TOKEN.sub(HIDDEN, name))

    def hide(self, text: str) -> str:
        """Hide secrets and fragments of them, since pytest and others shorten what they print."""
        # All places are found first, since they may overlap.
        spans = [match.span() for match in _TOKEN.finditer(text)]
        spans += [span for form in self._forms for span in _places(text, form)]
        spans += [span for run in self._runs for span in _fragments(text, run)]
        for cut in _CUT.finditer(text) if self._printed else ():
            spans += [
                span for form in self._printed for span in _around_cut(cut.span(), text, form)
            ]
        text = redact.urls(_hide_spans(spans, text))
        for word in self._words:
            text = word.sub(HIDDEN, text)
        return text

    def overwrite(self, data: mmap.mmap) -> bool:
        """Overwrite the secrets in a binary file with asterisks. Return whether there were any."""
        spans = [match.span() for match in _IN_BINARY.finditer(data)]
        for form in map(os.fsencode, self._forms):
            at = -1
            while (at := data.find(form, at + 1)) >= 0:
                spans.append((at, at + len(form)))
        for start, end in spans:
            data[start:end] = b"*" * (end - start)
        return bool(spans)


class PiecewiseText:
    """Redact text that arrives a few lines at a time. A private key may span several pieces."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._lines_left = 0

    def hide(self, lines: str) -> str:
        edges = _KEY_EDGE.findall(lines)
        if self._lines_left > 0:
            key, *rest = _KEY_EDGE.split(lines, maxsplit=1)
            end = len(key) if rest or lines.count("\n") <= self._lines_left else 0
            lines = _KEY_LINE.sub(HIDDEN, lines[:end]) + lines[end:]
            self._lines_left -= lines.count("\n")
        if edges:
            self._lines_left = _MAX_KEY_LINES if edges[-1] == "BEGIN" else 0
        return self._secrets.hide(lines)


def _in_variables(env: Mapping[str, str], named: Collection[str]) -> Iterator[str]:
    for name, value in env.items():
        is_file = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        if name in named or (_is_secret(name, value) and not is_file):
            yield value
        yield from redact.secrets_in(value.split())
        yield from _in_table(value)


def _is_secret(name: str, value: str) -> bool:
    return redact.is_secret(name) and not _NO_SECRET.fullmatch(f"{name}={value}")


def _in_table(text: str) -> Iterator[str]:
    """Yield the secret entries of a JSON object or of a connection string."""
    pairs: list[tuple[str, object]] = [(k, v.strip("'\"")) for k, v in _PAIR.findall(text)]
    if text.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text, object_pairs_hook=pairs.extend, strict=False)
    for key, value in pairs:
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", key)
        if isinstance(value, str) and (_is_secret(name, value) or name.lower() == "pwd"):
            yield value


def _parts(value: str) -> list[str]:
    """Split a secret such as `Bearer TOKEN`, `USER:PASSWORD` or a list of keys."""
    if value.lstrip().startswith(("{", "-----")) or "://" in value:
        return []
    return [part for part in re.split(r"[\s,:]+", value) if not _PLAIN_WORD.fullmatch(part)]


def _printed(value: str) -> Iterator[str]:
    """Yield the ways in which programs print a value. A key may come a line at a time."""
    yield from (value, *map(str.strip, value.splitlines()))
    yield from (repr(value)[1:-1], repr(os.fsencode(value))[2:-1], json.dumps(value)[1:-1])
    yield value.encode("unicode_escape").decode()
    yield from (html.escape(value), html.escape(value, quote=False))
    for encode, safe in ((quote, ""), (quote, "/"), (quote_plus, "")):
        yield encode(value, safe=safe, errors="replace")


def _in_base64(value: str) -> Iterator[str]:
    """Yield the base64 characters that depend on the value alone, at each of three alignments."""
    data = os.fsencode(value)
    for before in range(3):
        text = base64.b64encode(bytes(before) + data).decode()
        yield text[math.ceil(before * 8 / 6) : (before + len(data)) * 8 // 6]


def _places(text: str, form: str) -> Iterator[Span]:
    at = -1
    while (at := text.find(form, at + 1)) >= 0:
        yield at, at + len(form)


def _fragments(text: str, run: str) -> Iterator[Span]:
    """Find the fragments of `run` in the text that have a quarter of its length, and 8 or more."""
    size = max(len(run) // 8, _MIN_LENGTH // 2)
    # A fragment of twice this size contains at least one whole block.
    for offset in range(0, len(run) - size + 1, size):
        for at, _ in _places(text, run[offset : offset + size]):
            before = _common_prefix_length(run[:offset][::-1], text[max(at - offset, 0) : at][::-1])
            after = _common_prefix_length(run[offset:], text[at : at + len(run)])
            if before + after >= 2 * size:
                yield at - before, at + after


def _common_prefix_length(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _around_cut(cut: Span, text: str, form: str) -> Iterator[Span]:
    """Find a shortened secret: its start before the "..." at `cut`, and its end after it."""
    before, after = text[max(cut[0] - len(form), 0) : cut[0]], text[cut[1] : cut[1] + len(form)]
    if length := _overlap(before, form):
        yield cut[0] - length, cut[0]
    if length := _overlap(form, after):
        yield cut[1], cut[1] + length


def _overlap(first: str, second: str) -> int:
    """Return the length of the longest end of `first` with which `second` starts."""
    at, start = -1, second[:_MIN_BESIDE_CUT]
    while len(start) == _MIN_BESIDE_CUT and (at := first.find(start, at + 1)) >= 0:
        if second.startswith(first[at:]):
            return len(first) - at
    return 0


def _hide_spans(spans: Iterable[Span], text: str) -> str:
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*parts, text[position:]])
