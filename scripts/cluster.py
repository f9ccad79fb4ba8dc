"""Runs `kvyard up` and talks to it, for the demo, the benchmarks and the tests."""

import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT = Path(__file__).resolve().parent.parent
T = TypeVar("T")

# The cluster is on loopback, whatever http_proxy says.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(probe: Callable[[], T | None], what: str, seconds: float = 30) -> T:
    """Returns the probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def clean_environment() -> dict[str, str]:
    """Without kvyard's settings, but for the choice of llama-server and nats-server."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in ("KVYARD_LLAMA_SERVER", "KVYARD_NATS_SERVER")
        or not name.startswith(("KVYARD_", "LOCALAI_"))
    }


def host_nats_server() -> str:
    return shutil.which("nats-server") or "/usr/sbin/nats-server"


def nats_server(program: Path) -> str:
    """The one that `up` of this build of kvyard would run."""
    fetched = program.with_name("nats-server")
    default = str(fetched.absolute()) if fetched.exists() else host_nats_server()
    return os.environ.get("KVYARD_NATS_SERVER", default)


def read_exports(path: Path) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(path.read_text()) if word != "export")


class Cluster:
    """One cluster in a directory. `settings` are KVYARD_* variables; the log is `log_path`."""

    def __init__(
        self,
        program: Path,
        directory: Path,
        workers: int = 2,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.program = program
        self.directory = directory
        self.workers = workers
        self.settings = dict(settings or {})
        self.log_path = directory.with_suffix(".log")
        self.exports: dict[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        env_file = self.directory / "env"
        env_file.unlink(missing_ok=True)
        with self.log_path.open("ab") as log:
            process = self.process = subprocess.Popen(
                [self.program, "up", "--dir", self.directory, "--workers", str(self.workers)],
                env=clean_environment() | self.settings,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: env_file.exists() or process.poll() is not None, "kvyard up", 90)
        if process.poll() is not None:
            raise RuntimeError(f"kvyard up stopped:\n{self.log()}")
        self.exports = read_exports(env_file)
        return self

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait(60)
            self.process = None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def url(self) -> str:
        return self.exports["KVYARD_URL"]

    @property
    def api_key(self) -> str:
        return self.exports["KVYARD_API_KEY"]

    def environment(self) -> dict[str, str]:
        return clean_environment() | self.exports

    def run(
        self, *arguments: str | Path, check: bool = True, key: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs a kvyard command, as the tenant with this key if one is given."""
        env = self.environment() | {"KVYARD_API_KEY": key or self.api_key}
        done = subprocess.run(
            [self.program, *arguments], env=env, capture_output=True, text=True, timeout=600
        )
        if check and done.returncode != 0:
            raise RuntimeError(f"kvyard exited with {done.returncode}: {done.stderr}")
        return done

    def report(self, *arguments: str | Path, check: bool = True, key: str | None = None) -> Any:
        return json.loads(self.run(*arguments, "--json", check=check, key=key).stdout)

    def node(self, name: str) -> Any:
        return next(node for node in self.report("node", "ls") if node["name"] == name)

    def post(
        self, path: str, body: object, key: str | None = None, node: str | None = None
    ) -> HTTPResponse:
        """Posts JSON, to one worker if `node` is given. Raises HTTPError for a refusal."""
        headers = {"Authorization": f"Bearer {key or self.api_key}"}
        if node:
            headers["X-Kvyard-Node"] = node
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers)
        return self.open(request)

    def get(self, path: str, key: str | None = None) -> Any:
        """The JSON at a path. With no key, none is sent."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        with self.open(urllib.request.Request(self.url + path, headers=headers)) as reply:
            return json.load(reply)

    def open(self, request: urllib.request.Request) -> HTTPResponse:
        opener = DIRECT
        if authority := self.exports.get("KVYARD_CA"):
            secure = urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=authority)
            )
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
        response: HTTPResponse = opener.open(request, timeout=600)
        return response
