"""A company's mirror on loopback, which refuses libtpu and redirects all else to the real index."""

import functools
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import real


@functools.cache
def _real_index():
    output = real.uv("pip", "compile", "-", "--no-deps", "--emit-index-url", stdin="six")
    return re.search(r"^--index-url (\S+)", output, re.M)[1].rstrip("/")


class RefusingMirror:
    def __init__(self, port=0):
        self.refused = []
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.mirror, self._server.real_index = self, _real_index()
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        if "libtpu" in self.path.lower():
            self.server.mirror.refused.append(self.path)
            self.send_error(403)
            return
        self.send_response(302)
        self.send_header("Location", self.server.real_index + self.path.removeprefix("/simple"))
        self.send_header("Content-Length", "0")
        self.end_headers()
