"""A package index and a find-links page on loopback."""

import base64
import hashlib
import json
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from support import wheels


class Index:
    """An index without hashes or upload times, like a nightly one, until a wheel has a date."""

    def __init__(self, folder):
        self.folder = folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self.facts = {}
        self.links_page = None  # Replaces the generated find-links page.
        self.login = None
        self.status = None
        self.refusals = {}  # A request with a key in its path gets that key's status.
        self.stalls = None  # Requests with this in their path get no answer.
        self._closed = threading.Event()
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url, self.links = f"http://{self.host}/simple/", f"http://{self.host}/links.html"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def use_tls(self, certificate, key):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, version, requires=(), uploaded=None, **details):
        path = wheels.tiny(self.folder, name, version, requires, **details)
        if uploaded:
            self.facts[path.name] = {
                "upload-time": f"{uploaded}T12:00:00Z",
                "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
                "requires-python": details.get("python"),
            }
        return path

    def remove(self, pattern):
        for path in self.folder.glob(pattern):
            path.unlink()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        if index.stalls and index.stalls in self.path:
            index._closed.wait()
            return
        for part, status in index.refusals.items():
            if part in self.path:
                self.send_error(status)
                return
        login = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
        if index.status or (login and self.headers["Authorization"] != login):
            self.send_error(index.status or 401)
            return
        kind, _, name = unquote(self.path).strip("/").partition("/")
        names = sorted(path.name for path in index.folder.glob("*.whl"))
        if kind == "simple":
            names = [file for file in names if canonicalize_name(file.split("-")[0]) == name]
        if kind == "files" and name in names:
            self._send_file(index.folder / name)
        elif kind == "links.html" and index.links_page:
            self._send(index.links_page, "application/octet-stream")
        elif kind not in ("simple", "links.html") or not names:
            self.send_error(404)
        elif index.facts and "json" in self.headers.get("Accept", ""):
            files = [
                {"filename": n, "url": f"/files/{quote(n)}", "hashes": {}, **index.facts.get(n, {})}
                for n in names
            ]
            page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
            self._send(page, "application/vnd.pypi.simple.v1+json")
        else:
            self._send("".join(f'<a href="/files/{quote(n)}">{n}</a>' for n in names), "text/html")

    def _start(self, **headers):
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        return self.command == "GET"

    def _send(self, text, kind):
        if self._start(Content_Type=kind, Content_Length=len(text), Cache_Control="no-store"):
            self.wfile.write(text.encode())

    def _send_file(self, path):
        stat = path.stat()
        kept = {"Cache_Control": "max-age=3600"} if path.name in self.server.index.facts else {}
        if self._start(Content_Length=stat.st_size, ETag=f'"{stat.st_mtime_ns}"', **kept):
            with path.open("rb") as file:
                try:
                    shutil.copyfileobj(file, self.wfile)
                except ConnectionError:  # The client has this file already.
                    return
