"""A cluster whose engine is scripted and whose members' clocks can be moved on."""

import json
import os
import shlex
import signal
import subprocess
import urllib.error
from pathlib import Path

from cluster import ROOT, wait_for

ENGINE = ROOT / "tests/support/scripted_engine.py"
COMMAND = f"{shlex.quote(str(ENGINE))} --port {{port}} --model {{path}}"
GIB = 1 << 30


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def refusal(call, *arguments, **options):
    """The status, error object and headers of a request that must be refused."""
    try:
        call(*arguments, **options)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"], error.headers
    raise AssertionError("the request was accepted")


class Rig:
    def __init__(self, up, build, directory, monkeypatch):
        self.up, self.build, self.directory = up, build, directory
        self.gates = directory / "gates"
        self.gates.mkdir()
        self.extra = []
        monkeypatch.setenv("GATES", str(self.gates))
        monkeypatch.setenv("TEST_CLOCKS", str(self.gates))

    def start(self, workers=1, shifted=False, **settings):
        program = self.build / ("tests/support/kvyard-shifted" if shifted else "kvyard")
        settings = {"engine": ENGINE, "engine_env": "GATES"} | settings
        self.cluster = self.up(workers=workers, program=program, **settings)
        return self.cluster

    def finish(self):
        for process in self.extra:
            process.terminate()
            process.send_signal(signal.SIGCONT)
        for process in self.extra:
            process.wait(60)

    def checkpoint(self, name="m", size=0, content=None):
        path = self.directory / f"{name}.bin"
        path.write_bytes(content or name.encode())
        if size:
            os.truncate(path, size)
        return path

    def add(self, name="m", *flags, size=0):
        return self.cluster.report("model", "add", name, self.checkpoint(name, size), *flags)

    def reconfigure(self, name, *flags):
        self.kill(name)
        return self.restart(name, *flags)

    def nodes_of(self, model="m", phase="ready"):
        return sorted(r["node"] for r in self.replicas(model) if r["phase"] == phase)

    def ask(self, model="m", key=None, node=None, **fields):
        with self.cluster.post("/v1/completions", {"model": model} | fields, key, node) as reply:
            return json.load(reply) | {"node": reply.headers["X-Kvyard-Node"]}

    def gate(self, name, present=True):
        (self.gates / name).touch() if present else (self.gates / name).unlink()

    def starts(self):
        """The engine's and its child's pid, for each start."""
        path = self.gates / "starts"
        lines = path.read_text().splitlines() if path.exists() else []
        return [[int(pid) for pid in line.split()] for line in lines]

    def replicas(self, model="m"):
        return next(m for m in self.cluster.report("model", "ls") if m["name"] == model)["replicas"]

    def await_phase(self, phase, model="m"):
        def find():
            return next((r for r in self.replicas(model) if r["phase"] == phase), None)

        return wait_for(find, f"{model} to be {phase}", 60)

    def member_pid(self, name):
        """The pid of up's nats-server, frontend or worker."""
        up = self.cluster.process.pid
        mark = "nats.conf" if name == "nats" else f"/{name}.join"
        children = Path(f"/proc/{up}/task/{up}/children").read_text().split()
        return next(int(p) for p in children if mark in Path(f"/proc/{p}/cmdline").read_text())

    def kill(self, name):
        pid = self.member_pid(name)
        os.kill(pid, signal.SIGKILL)
        # A zombie's other threads may still hold its locks and ports, so wait until it is reaped.
        wait_for(lambda: not Path(f"/proc/{pid}").exists(), f"{name} to die")

    def shift(self, name, seconds):
        draft = self.gates / "draft"
        draft.write_text(str(seconds))
        draft.rename(self.gates / str(self.member_pid(name)))

    def address(self, name):
        return json.loads((self.cluster.directory / "cluster.json").read_text())["addresses"][name]

    def spawn(self, *command, **options):
        with self.cluster.log_path.open("ab") as log:
            env = self.cluster.environment() | self.cluster.settings
            options = {"stdout": log, "stderr": log, "env": env} | options
            self.extra.append(subprocess.Popen(command, **options))
        return self.extra[-1]

    def restart(self, name, *flags):
        """Starts a member again by hand, as an operator would."""
        program, join = self.cluster.program, self.cluster.directory / f"{name}.join"
        if name == "nats":
            server = "PATH=$PATH:/usr/sbin exec nats-server --config nats.conf"
            return self.spawn("sh", "-c", server, cwd=self.cluster.directory)
        if name != "frontend":
            process = self.spawn(program, "worker", "--join", join, *flags)
            wait_for(lambda: self.cluster.node(name)["pid"] == process.pid, f"{name} to join")
            return process
        process = self.spawn(program, name, "--join", join, *flags)
        wait_for(lambda: self.cluster.run("node", "ls", check=False).returncode == 0, name)
        return process
