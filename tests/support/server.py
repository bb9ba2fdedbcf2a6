"""An HTTP server on loopback that can misbehave on cue."""

import hashlib
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"<!DOCTYPE html><html><body>Please sign in</body></html>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Range"), time.monotonic()))
        faults = self.server.faults[self.path]
        with suppress(ConnectionError):
            (faults.pop(0) if faults else serve)(self)

    def do_HEAD(self):
        """As Hugging Face's hub describes a file."""
        content = self.server.files.get(self.path)
        about = {"X-Repo-Commit": "c" * 40, "ETag": hashlib.sha256(content or b"").hexdigest()}
        if content is None:
            return self.reply(404, b"", about | {"X-Error-Code": "EntryNotFound"})
        return self.reply(200, b"", about, len(content))

    @property
    def content(self):
        return self.server.files[self.path]

    def reply(self, code, body=b"", headers=None, length=None):
        self.send_response(code)
        for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(request):
    if request.path not in request.server.files:
        return request.reply(404, PAGE)
    if "Range" not in request.headers:
        return request.reply(200, request.content)
    start, size = int(request.headers["Range"][6:-1]), len(request.content)
    if start >= size:
        return request.reply(416)
    span = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
    return request.reply(206, request.content[start:], span)


def answer(code, body=PAGE, headers=None):
    return lambda request: request.reply(code, body, headers)


def drop(request):
    request.reply(200, request.content[: len(request.content) // 2], length=len(request.content))


def stall(request):
    drop(request)
    request.server.closing.wait(30)


def ignore_range(request):
    request.reply(200, request.content)


class Server(ThreadingHTTPServer):
    """`files` maps paths to bytes. `faults[path]` lists what the next requests get instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, defaultdict(list), []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def hits(self, path):
        return [request for request in self.requests if request[0] == path]

    def add_openml(self, number, content, target="class", extra=""):
        """Returns the description's path and the file's. The fields are those OpenML sends."""
        description, file = f"/api/v1/xml/data/{number}", f"/data/v1/download/9{number}/data.arff"
        fields = {
            "id": number,
            "name": "sample",
            "version": 1,
            "description": "A sample.",
            "format": "ARFF",
            "upload_date": "2014-04-06T23:22:13",
            "licence": "Public",
            "url": self.url + file,
            "parquet_url": f"{self.url}/dataset_{number}.pq",
            "file_id": f"9{number}",
            "default_target_attribute": target,
            "visibility": "public",
            "status": "active",
            "md5_checksum": hashlib.md5(content).hexdigest(),
        }
        inner = "".join(f"<oml:{key}>{value}</oml:{key}>" for key, value in fields.items()) + extra
        root = "oml:data_set_description"
        reply = f'<{root} xmlns:oml="http://openml.org/openml">{inner}</{root}>'
        self.files |= {description: reply.encode(), file: content}
        return description, file
