#!/usr/bin/env python3
"""An engine that does as it is told, for testing what surrounds engines.

It takes the built-in engine's arguments, or --port. While $GATES/closed exists it does not
listen, as if it were loading; if $GATES/broken exists it fails. Each start is noted in
$GATES/starts. Its /health says what $GATES/health.PID holds, or else $GATES/health, with
status 503 while $GATES/sick exists, and nothing while $GATES/deaf does. Requests get the
status that $GATES/full holds, or the bytes of $GATES/reply, and are then kept in $GATES/request.
A request's `note` is added to $GATES/order, and it then waits while the gate in `hold` exists.
"""

import argparse
import hashlib
import json
import os
import socketserver
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

GATES = Path(os.environ["GATES"])


def wait_at(gate: str) -> None:
    while (GATES / gate).exists():
        time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def begin(self, kind: str, status: int = 200, prefill: str | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if status in (429, 503):
            self.send_header("Retry-After", "7")
        if prefill:
            self.send_header("X-Kvyard-Prefill", prefill)
        self.end_headers()

    def do_GET(self) -> None:
        wait_at("wedged")
        wait_at("deaf")
        if self.path == "/metrics" and (GATES / "metrics").exists():
            self.replay((GATES / "metrics").read_bytes())
            return
        status = 200 if self.path in ("/health", "/v1/models") else 404
        self.begin("text/plain", 503 if (GATES / "sick").exists() else status)
        for health in (GATES / f"health.{os.getpid()}", GATES / "health"):
            if health.exists():
                self.wfile.write(health.read_bytes())
                break

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers["Content-Length"]))
        kind = self.headers["Content-Type"]
        body = json.loads(data) if kind == "application/json" else {}
        wait_at("wedged")
        print("a request for", self.path, flush=True)
        if body.get("log_headers"):
            print(dict(self.headers), flush=True)
        if body.get("log_body"):
            (GATES / f"body.{os.getpid()}").write_bytes(data)
        if "say" in body:
            print(body["say"], flush=True)
        if "note" in body:
            with (GATES / "order").open("a") as order:
                print(body["note"], file=order)
        if "hold" in body:
            wait_at(body["hold"])
        if body.get("crash"):
            os._exit(1)
        time.sleep(body.get("silence", 0))
        end = time.monotonic() + body.get("work", 0)
        while time.monotonic() < end or (body.get("spin") and (GATES / "deaf").exists()):
            pass
        if (GATES / "full").exists():
            self.begin("application/json", int((GATES / "full").read_text()))
            self.wfile.write(b'{"error": {"message": "no slot is free"}}')
        elif "stream_options" in body and (GATES / "strict").exists():
            self.begin("application/json", 422)
            self.wfile.write(b'{"error": {"message": "extra inputs are not permitted"}}')
        elif (GATES / "reply").exists():
            (GATES / "request").write_text(json.dumps({"path": self.path, "body": body}))
            self.replay((GATES / "reply").read_bytes())
        elif "raw" in body:
            self.wfile.write(body["raw"].encode())
        elif body.get("stream"):
            self.stream(body.get("events", 1 << 30), body.get("padding", 0))
            wait_at("open-ended")
        elif "binary" in body:
            self.begin("video/mp4")
            for piece in range(body["binary"]):
                self.wfile.write(bytes([piece % 256]) * (1 << 20))
        else:
            seen = {
                "path": self.path,
                "type": kind,
                "sha256": hashlib.sha256(data).hexdigest(),
                "body": body if len(data) < 4096 else None,
                "headers": dict(self.headers),
                "argv": sys.argv[1:],
                "environment": dict(os.environ),
                "descriptors": DESCRIPTORS,
                "pid": os.getpid(),
                "uid": os.getuid(),
                "usage": body.get("usage"),
            }
            if "run" in body:
                grant = self.headers["X-Kvyard-Grant"] or self.headers["X-Session-ID"]
                key = {"KVYARD_API_KEY": grant.partition(";")[0]}
                how = {"stdout": subprocess.PIPE, "pass_fds": DESCRIPTORS}
                ran = subprocess.run(body["run"], env=os.environ | key, **how)
                seen["output"] = ran.stdout.decode()
            self.begin("application/json", prefill=body.get("prefill"))
            self.wfile.write(json.dumps(seen).encode())

    def replay(self, reply: bytes) -> None:
        self.begin("application/json" if reply.startswith(b"{") else "text/event-stream")
        for start in range(0, len(reply), 50):
            self.wfile.write(reply[start : start + 50])
        wait_at("open-ended")

    def stream(self, events: int, padding: int) -> None:
        self.begin("text/event-stream")
        wait_at(f"mute.{os.getpid()}")
        for number in range(events):
            self.wfile.write(b'data: {"n": %d, "pad": "%s"}\n\n' % (number, b"x" * padding))
            if not padding:
                time.sleep(0.01)


DESCRIPTORS = sorted(int(fd) for fd in os.listdir("/proc/self/fd"))[:-1]
parser = argparse.ArgumentParser()
parser.add_argument("--socket")
parser.add_argument("--port", type=int)
parser.add_argument("--say", default="")
options, _ = parser.parse_known_args()

helper = subprocess.Popen(["sleep", "600"])
with (GATES / "starts").open("a") as starts:
    print(os.getpid(), helper.pid, file=starts)
print("reading the weights", flush=True)
if options.say:
    print(os.path.expandvars(options.say), flush=True)
if (GATES / "broken").exists():
    sys.exit("tensor 7 is damaged")
wait_at("closed")
socketserver.BaseServer.handle_error = lambda *_: None
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer.request_queue_size = 128
if options.socket:
    Path(f"{options.socket}.d").mkdir()
    Path(f"{options.socket}.d/scratch").touch()
    socketserver.ThreadingUnixStreamServer(options.socket, Handler).serve_forever()
socketserver.ThreadingTCPServer(("127.0.0.1", options.port), Handler).serve_forever()
