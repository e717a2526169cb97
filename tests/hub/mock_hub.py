"""A Hugging Face hub on loopback. Like the real one, it sends large files on to a store at another address, and small
ones to another path of its own."""

import hashlib
import re
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    route: str  # "resolve" or "small" on the hub, or "store"
    repository: str
    file: str
    start: int
    authorization: str | None


def is_large(file):
    return file.endswith(".safetensors")


def etag_of(file, data):
    return (hashlib.sha256(data) if is_large(file) else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, code, headers, body=b""):
        self.send_response_only(code)
        for name, value in {"Date": self.date_time_string(), "Content-Length": len(body), **headers}.items():
            for line in value if isinstance(value, list) else [value]:
                self.send_header(name, line)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        repository, route, revision, file = map(
            unquote, re.fullmatch(r"/([^/]+/[^/]+)/(\w+)/([^/]+)/(.+)", urlsplit(self.path).path).groups()
        )
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "bytes=0-"))[1])
        request = Request(self.command, route, repository, file, start, self.headers["Authorization"])
        hub.requests.append(request)
        if route == "resolve":
            self.resolve(hub, request, revision)
        elif route == "store" and self.command == "HEAD":
            self.answer(403, {})  # its address is signed for GET
        else:
            self.send_file(hub, request, revision)

    def do_HEAD(self):
        self.do_GET()

    def resolve(self, hub, request, revision):
        repository, file = request.repository, request.file
        if hub.outages:
            outage = hub.outages.pop(0)
            return self.answer(*outage) if isinstance(outage, tuple) else self.answer(outage, {})
        if repository in hub.renamed:
            return self.answer(307, {"Location": self.path.replace(repository, hub.renamed[repository])})
        if repository not in hub.revisions:
            return self.answer(404 if request.authorization else 401, {"X-Error-Code": "RepoNotFound"})
        if hub.gate and request.authorization != f"Bearer {hub.gate}":
            return self.answer(403 if request.authorization else 401, {"X-Error-Code": "GatedRepo"})
        commit = hub.revisions[repository].get(revision)
        if commit is None:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        data = hub.commits[commit].get(file)
        if data is None:
            return self.answer(404, {} if hub.is_mirror else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if hub.is_mirror:
            return self.send_file(hub, request, commit)
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag_of(file, data)}"'}
        if is_large(file):
            headers |= {
                "X-Linked-Size": len(data),
                "Location": f"{hub.store}/{repository}/store/{commit}/{quote(file)}",
            }
        else:
            headers["Location"] = f"/{repository}/small/{commit}/{quote(file)}"
        return self.answer(302 if is_large(file) else 307, headers | hub.headers.get(file, {}))

    def send_file(self, hub, request, commit):
        data = hub.commits[commit][request.file]
        headers = {"X-Repo-Commit": commit, "ETag": f'W/"{etag_of(request.file, data)}"'}
        start = 0 if hub.is_mirror else request.start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        faults = hub.faults.get(request.file) if self.command == "GET" else None
        if faults:
            faults.pop(0)(self, 206 if start else 200, headers, data[start:])
        else:
            self.answer(206 if start else 200, headers, data[start:])


def cut_after(count, resume=None):
    """A fault: sends `count` bytes and hangs up; or, given an event, waits for it and sends the rest."""

    def fault(handler, code, headers, body):
        handler.answer(code, headers | {"Content-Length": len(body)}, body[:count])
        if resume:
            resume.wait()
            handler.wfile.write(body[count:])
        handler.close_connection = True

    return fault


def altered(change):
    """A fault: sends change(body) as if all were well."""
    return lambda handler, code, headers, body: handler.answer(code, headers, change(body))


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up, and refuse certificates, on purpose."""

    def serve(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop(self):
        self.socket.shutdown(socket.SHUT_RDWR)  # which wakes the loop at once
        self.shutdown()
        self.server_close()


class MockHub:
    def __init__(self, tls=None):
        self.revisions = {}  # repository: {revision: commit}
        self.commits = {}  # commit: {file: bytes}
        self.renamed = {}  # old repository: new
        self.requests = []
        self.faults = {}  # file: what goes wrong with its next downloads
        self.headers = {}  # file: what to say of it instead of the truth
        self.outages = []  # for the next requests: an HTTP code, or one with its headers
        self.gate = None  # the token that every model needs
        self.is_mirror = False  # no redirects, ranges or error codes
        self._servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self._servers:
            server.hub = self
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.serve()
        scheme = "https" if tls else "http"
        self.endpoint, self.store = (f"{scheme}://127.0.0.1:{server.server_port}" for server in self._servers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.stop()

    def publish(self, repository, files, revision="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.revisions.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def downloads(self, repository):
        """The files that have been asked for with GET, once for each time."""
        asked = [each for each in self.requests if each.method == "GET" and each.route == "resolve"]
        return sorted(each.file for each in asked if each.repository == repository)
