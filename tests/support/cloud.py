"""A JSON server on loopback, into which a test can put faults."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Endpoint:
    def __init__(self):
        self.requests = []  # "METHOD path"
        self._faults = []
        self._lock = threading.Lock()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, data, *more = endpoint._serve(self, json.loads(body or "{}"))
                text = b"" if data is None else json.dumps(data).encode()
                headers = {"Content-Type": "application/json", "Content-Length": len(text)}
                self.send_response(status)
                for name, value in (headers | (more[0] if more else {})).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST = do_PATCH = do_DELETE = handle_any

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None  # Tests kill their clients.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def on(self, pattern, action, times=1):
        """Inject a fault. `action` is a response, or a function that may return one."""
        self._faults.append([pattern, action, times])

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in self.requests)

    def _serve(self, request, body):
        url = urlsplit(request.path)
        line = f"{request.command} {unquote(url.path)}"
        self.requests.append(line)
        for fault in self._faults:
            if fault[2] and re.search(fault[0], line):
                fault[2] -= 1
                if answer := fault[1]() if callable(fault[1]) else fault[1]:
                    return answer
        with self._lock:
            return self.answer(line, dict(parse_qsl(url.query)), body, request.headers)
