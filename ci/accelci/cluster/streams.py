"""Read lines from many processes at once, up to a deadline."""

import os
import re
import selectors
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Iterator

MAX_LINE_BYTES, _MAX_WORD_BYTES = 2**16, 2**20
_KEPT_TAIL = 256  # Held back when a long line is split, since a status may begin there.
_BREAK = re.compile(rb"(?<!\r)\r*\n|\r(?=[^\r\n])")


class Stream:
    """A process's output, up to its end or to the marker `last`."""

    def __init__(self, child: subprocess.Popen[bytes], last: bytes | None = None) -> None:
        assert child.stdout is not None
        self.child = child
        self.pipe = child.stdout
        self.is_over = False
        self.pending: deque[str | None] = deque()
        self._rest = b""
        self._last = last

    def fill(self) -> None:
        data = os.read(self.pipe.fileno(), 2**16)
        text, is_over = self._rest + data, not data
        if self._last and self._last in text:
            text, is_over = text.partition(self._last)[0], True
        *whole, self._rest = _BREAK.split(text)
        if is_over and self._rest:
            whole.append(self._rest)
        elif len(self._rest) > MAX_LINE_BYTES:
            # Each line is redacted by itself, so the cut must not fall within a word.
            cut = 1 + max(self._rest.rfind(gap, 0, -_KEPT_TAIL) for gap in b" \t,'\"")
            if cut or len(self._rest) > _MAX_WORD_BYTES:
                whole.append(self._rest[: cut or -_KEPT_TAIL])
                self._rest = self._rest[cut or -_KEPT_TAIL :]
        self.pending += (line.decode(errors="replace") for line in whole)
        if is_over:
            self.is_over = True
            self.pending.append(None)


def lines(streams: Iterable[Stream], deadline: float) -> Iterator[tuple[Stream, str | None]]:
    """Yield lines as they come, and None at a stream's end. A caller may stop and call again."""
    ready = list(streams)
    with selectors.DefaultSelector() as selector:
        for stream in ready:
            if not stream.is_over:
                selector.register(stream.pipe, selectors.EVENT_READ, stream)
        while True:
            for stream in ready:
                while stream.pending:
                    yield stream, stream.pending.popleft()
            left = deadline - time.monotonic()
            if left <= 0 or not selector.get_map():
                return
            ready = [key.data for key, _ in selector.select(min(left, 3600))]
            for stream in ready:
                stream.fill()
                if stream.is_over:
                    selector.unregister(stream.pipe)
