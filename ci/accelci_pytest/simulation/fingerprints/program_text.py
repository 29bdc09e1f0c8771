"""Digest a printed program, without the names that the Python code has given its parts."""

import functools
import hashlib
import re
from collections.abc import Callable

_FUNCTION = re.compile(r'\n *func\.func (?:public |private )?(@"[^"]*"|@[\w$.-]+)')
# Any symbol but a custom call's target, which says what the call does and so must be kept.
_SYMBOL = re.compile(r'@(?<!custom_call @)(?:"[^"]*"|[\w$.-]+)')
_STRING = r'"(?:[^"\\]|\\.)*"'
_NAMES = re.compile(
    rf"(?:jax\.result_info = |jax\.arg_info = |kernel_name = |named_computation<){_STRING}"
)
_MODULE_NAME = re.compile(r'^module @(?:"[^"]*"|[\w$.-]+)', re.M)
# A kernel is base64 within JSON within an MLIR string, in which `\22` is a quotation mark.
_KERNEL_PART = re.compile(r"\\22(body|debug_locations)\\22: \\22([A-Za-z0-9+/=]+)\\22")


def digest(text: str, print_kernel: Callable[[str], str]) -> bytes:
    """Digest a program. `print_kernel` turns a kernel's base64 into text without locations."""

    def kernel(part: re.Match[str]) -> str:
        return _of_kernel(print_kernel(part[2])) if part[1] == "body" else ""

    text = _NAMES.sub("", _KERNEL_PART.sub(kernel, text))
    head, *parts = _FUNCTION.split(text.rstrip().removesuffix("}").rstrip())
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))

    # Whether two calls share one function depends on JAX's caches, so a function's name is
    # replaced by the digest of its body.
    @functools.cache
    def of_symbol(symbol: str) -> str:
        return _hex(with_bodies(bodies[symbol])) if symbol in bodies else symbol

    def with_bodies(code: str) -> str:
        return _SYMBOL.sub(lambda match: of_symbol(match[0]), code)

    return hashlib.sha256(f"{_MODULE_NAME.sub('', head)} {of_symbol('@main')}".encode()).digest()


def _of_kernel(text: str) -> str:
    """Digest a kernel with numbers for its functions' names. Mosaic finds them by attributes."""
    text = _MODULE_NAME.sub("", text)
    for number, symbol in enumerate(_FUNCTION.findall(text)):
        text = re.sub(rf"{re.escape(symbol)}(?![\w$.-])", f"@{number}", text)
    return _hex(text)


def _hex(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
