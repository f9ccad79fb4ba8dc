"""A hub, its CDN, an S3 bucket and a web server on loopback, which misbehave on request."""

import hashlib
import json
import os
import re
import select
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 3  # entries of a listing
STEP = 64 << 10
LFS_BYTES = 1024

Content = bytes | Path


def size_of(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def hash_of(content: Content, algorithm: str) -> str:
    if isinstance(content, bytes):
        return hashlib.new(algorithm, content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def hub_entry(path: str, content: Content) -> dict[str, Any]:
    size = size_of(content)
    entry: dict[str, Any] = {"type": "file", "path": path, "size": size}
    if isinstance(content, bytes) and size < LFS_BYTES:
        return entry | {"oid": hash_of(b"blob %d\0%b" % (size, content), "sha1")}
    return entry | {"oid": "0" * 40, "lfs": {"oid": hash_of(content, "sha256"), "size": size}}


@dataclass
class Request:
    host: str  # "hub" or "cdn"
    path: str  # with its query
    headers: dict[str, str]
    time: float


@dataclass
class Fault:
    """What happens to one reply of a file's bytes."""

    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    cut_after: int | None = None
    corrupt: bool = False
    ignore_range: bool = False
    extra: int = 0  # bytes sent past the end, with no length declared


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.tls = tls
        self.commits: dict[str, dict[str, Content]] = {}
        self.listings: dict[str, list[dict[str, Any]]] = {}
        self.revisions: dict[str, dict[str, str]] = {}
        self.files: dict[str, Content] = {}  # under /web/ and, as S3 objects, /bucket/
        self.etags: dict[str, str] = {}
        self.gated: dict[str, str] = {}  # a repository's token
        self.signature = "first-signature"
        self.fault: Callable[[str, int], Fault | None] = lambda name, offset: None
        self.rate = 0.0  # bytes a second, for each connection
        self.limit: int | None = None  # replies wait once this many bytes have been sent in all
        self.requests: list[Request] = []
        self.sent = 0
        self.lock = threading.Lock()
        self.servers = {host: self.serve(host) for host in ("hub", "cdn")}
        scheme = "https" if tls else "http"
        self.url, self.cdn = (
            f"{scheme}://127.0.0.1:{s.server_port}" for s in self.servers.values()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.limit = None
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def serve(self, host: str) -> ThreadingHTTPServer:
        handler = type("Handler", (Handler,), {"hub": self, "host": host})
        server = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 64})(
            ("127.0.0.1", 0), handler
        )
        if self.tls:
            server.socket = self.tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server  # type: ignore[no-any-return]

    def environment(self) -> dict[str, str]:
        """Points every kind of source at the mock, and has no credentials."""
        blank = ["HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        endpoints = {"HF_ENDPOINT": self.url, "AWS_ENDPOINT_URL_S3": self.url}
        return dict.fromkeys(blank, "") | endpoints | {"no_proxy": "*"}

    def publish(self, repository: str, files: dict[str, Content], branch: str = "main") -> str:
        commit = os.urandom(20).hex()
        self.commits[commit] = files
        self.listings[commit] = [hub_entry(path, content) for path, content in files.items()]
        self.revisions.setdefault(repository, {}).update({branch: commit, commit: commit})
        return commit

    def etag(self, name: str) -> str:
        return self.etags.get(name) or hash_of(self.files[name], "md5")

    def asked_for(self, part: str) -> list[Request]:
        return [request for request in self.requests if part in request.path]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    hub: MockHub
    host: str

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status: int, body: str = "", headers: dict[str, str] | None = None) -> None:
        self.begin(status, {"Content-Length": str(len(body.encode()))} | (headers or {}))
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        hub, url = self.hub, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        hub.requests.append(Request(self.host, self.path, headers, time.monotonic()))
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        path = unquote(url.path)
        if self.host == "cdn" and query.get("signature") != hub.signature:
            self.reply(403)
        elif self.host == "cdn":
            _, commit, name = path.split("/", 2)
            self.send_file(name, hub.commits[commit][name], {})
        elif found := re.fullmatch(r"/api/models/([^/]+/[^/]+)/(revision|tree|refs)/?(.*)", path):
            self.answer_api(found[1], found[2], found[3], int(query.get("cursor", 0)))
        elif found := re.fullmatch(r"/([^/]+/[^/]+)/resolve/(\w+)/(.+)", path):
            self.resolve(found[1], found[2], found[3])
        elif path == "/bucket/":
            self.list_objects(query.get("prefix", ""), int(query.get("continuation-token", 0)))
        elif (name := path.split("/", 2)[-1]) in hub.files:
            self.send_file(name, hub.files[name], {"ETag": f'"{hub.etag(name)}"'})
        else:
            self.reply(404, "<Error><Code>NoSuchKey</Code></Error>")

    def answer_api(self, repository: str, call: str, revision: str, cursor: int) -> None:
        revisions = self.hub.revisions.get(repository)
        if revisions is None:
            self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        elif call == "refs":
            branches = [{"name": name} for name, commit in revisions.items() if name != commit]
            self.reply(200, json.dumps({"branches": branches, "tags": []}))
        elif revision not in revisions:
            self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        elif call == "revision":
            self.reply(200, json.dumps({"sha": revisions[revision]}))
        else:
            entries = self.hub.listings[revisions[revision]]
            end = cursor + max(PAGE, len(entries) // 4)
            link = f'<{self.hub.url}{urlsplit(self.path).path}?cursor={end}>; rel="next"'
            headers = {"Link": link} if end < len(entries) else {}
            self.reply(200, json.dumps(entries[cursor:end]), headers)

    def resolve(self, repository: str, commit: str, name: str) -> None:
        hub = self.hub
        token = hub.gated.get(repository)
        if token and self.headers["Authorization"] != f"Bearer {token}":
            self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        elif size_of(hub.commits[commit][name]) < LFS_BYTES:
            self.send_file(name, hub.commits[commit][name], {})
        else:
            location = f"{hub.cdn}/{commit}/{quote(name)}?signature={hub.signature}"
            self.reply(302, "Found", {"Location": location})

    def list_objects(self, prefix: str, cursor: int) -> None:
        keys = sorted(key for key in self.hub.files if key.startswith(prefix))
        more = cursor + PAGE < len(keys)
        objects = "".join(
            f"<Contents><Key>{escape(key)}</Key><ETag>&quot;{self.hub.etag(key)}&quot;</ETag>"
            f"<Size>{size_of(self.hub.files[key])}</Size></Contents>"
            for key in keys[cursor : cursor + PAGE]
        )
        token = f"<NextContinuationToken>{cursor + PAGE}</NextContinuationToken>" if more else ""
        state = f"<IsTruncated>{str(more).lower()}</IsTruncated>{token}"
        self.reply(200, f"<ListBucketResult>{state}{objects}</ListBucketResult>")

    def send_file(self, name: str, content: Content, headers: dict[str, str]) -> None:
        size = size_of(content)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        is_probe = self.headers["Range"] == "bytes=0-0"
        fault = self.hub.fault(name, -1 if is_probe else start) or Fault()
        if fault.status or (asked and start >= size):
            self.reply(fault.status or 416, headers=fault.headers)
            return
        if asked and not fault.ignore_range:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        else:
            start, end = 0, size
        headers |= {"Connection": "close"} if fault.extra else {"Content-Length": str(end - start)}
        self.begin(206 if "Content-Range" in headers else 200, headers | fault.headers)
        if fault.cut_after is not None and start + fault.cut_after < end:
            end = start + fault.cut_after
            self.close_connection = True
        self.send_bytes(content, start, end, fault.corrupt, is_probe)
        self.wfile.write(bytes(fault.extra))

    def send_bytes(self, content: Content, start: int, end: int, corrupt: bool, free: bool) -> None:
        hub, began = self.hub, time.monotonic()
        for offset in range(start, end, STEP):
            size = min(STEP, end - offset)
            while not free and hub.limit is not None and hub.sent >= hub.limit:
                if select.select([self.connection], [], [], 0.02)[0]:
                    raise ConnectionError("the client has gone")
            if hub.rate and not free:
                time.sleep(max(began + (offset + size - start) / hub.rate - time.monotonic(), 0))
            if isinstance(content, Path):
                with content.open("rb") as file:
                    data = os.pread(file.fileno(), size, offset)
            else:
                data = content[offset : offset + size]
            self.wfile.write(bytes([data[0] ^ 1]) + data[1:] if corrupt else data)
            with hub.lock:
                hub.sent += 0 if free else size
