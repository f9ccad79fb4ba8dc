"""A cluster whose engine is scripted and whose members' clocks can be moved on."""

import json
import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import urllib.error
from pathlib import Path

from cluster import ROOT, Cluster, nats_server, read_exports, wait_for

ENGINE = ROOT / "tests/support/scripted_engine.py"
COMMAND = f"{shlex.quote(str(ENGINE))} --port {{port}} --model {{path}}"
GIB = 1 << 30
RESERVED = []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def free_ports(count):
    """Each stays bound, so that only a program that names it can take it."""
    for _ in range(count):
        RESERVED.append(socket.socket())
        RESERVED[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        RESERVED[-1].bind(("127.0.0.1", 0))
    return [each.getsockname()[1] for each in RESERVED[-count:]]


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
        self.servers = {}
        self.nats_server = None  # for start_server(), in place of the one that `up` would run
        self.founded = None
        monkeypatch.setenv("GATES", str(self.gates))
        monkeypatch.setenv("TEST_CLOCKS", str(self.gates))

    def start(self, workers=1, shifted=False, **settings):
        program = self.build / ("tests/support/kvyard-shifted" if shifted else "kvyard")
        settings = {"engine": ENGINE, "engine_env": "GATES"} | settings
        self.cluster = self.up(workers=workers, program=program, **settings)
        return self.cluster

    def init(self, *flags, written=lambda report: None):
        """Runs `kvyard init`, its servers and a frontend, and adds the tenant `default`."""
        settings = {"KVYARD_ENGINE": str(ENGINE), "KVYARD_ENGINE_ENV": "GATES"}
        cluster = Cluster(self.build / "kvyard", self.directory / "site", 0, settings)
        self.cluster = self.founded = cluster
        cluster.exports = {"KVYARD_API_KEY": ""}
        report = cluster.report("init", "--dir", cluster.directory, *flags)
        cluster.exports |= read_exports(cluster.directory / "env")
        written(report)
        for name in report["nats"]:
            self.start_server(name)
        self.restart("frontend")
        cluster.exports["KVYARD_API_KEY"] = cluster.report("tenant", "add", "default")["api_key"]
        return cluster

    def start_server(self, name):
        server = self.nats_server or nats_server(self.cluster.program)
        home = self.cluster.directory / name
        self.servers[name] = self.spawn(server, "--config", "nats.conf", cwd=home)
        return self.servers[name]

    def enlist(self, name, *flags):
        """Adds a node and starts it. Returns its join file and its process."""
        join = self.directory / f"{name.strip().lower()}.join"
        self.cluster.run("node", "add", name, "--output", join, *flags)
        return join, self.join(join)

    def join(self, path, *flags):
        name = json.loads(path.read_text())["name"]
        process = self.spawn(self.cluster.program, "worker", "--join", path, *flags)

        def has_joined():
            node = self.cluster.node(name)
            return (node["pid"], node["state"]) == (process.pid, "ready")

        wait_for(has_joined, f"{name} to join", 60)
        return process

    def second_frontend(self, *flags):
        """Starts one, and returns its URL."""
        join = ["--join", self.cluster.directory / "frontend.join", "--listen", "127.0.0.1:0"]
        old = len(self.cluster.log())
        self.spawn(self.cluster.program, "frontend", *join, "--dir", self.directory / "2", *flags)
        return wait_for(lambda: re.search(r"API at (\S+)", self.cluster.log()[old:]), "its URL")[1]

    def finish(self):
        for process in reversed(self.extra):
            process.send_signal(signal.SIGCONT)
            process.terminate()
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                process.terminate()  # cuts a drain short
                process.wait(60)

    def names(self):
        return [node["name"] for node in self.cluster.report("node", "ls")]

    def nats_url(self):
        return json.loads((self.cluster.directory / "frontend.join").read_text())["nats_url"]

    def tls_socket(self, address):
        host, _, port = address.rpartition(":")
        context = ssl.create_default_context(cafile=self.cluster.directory / "ca.pem")
        return context.wrap_socket(
            socket.create_connection((host, int(port))), server_hostname=host
        )

    def signal(self, name, number):
        os.kill(self.member_pid(name), number)

    def resident_bytes(self, pid):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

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

    def report_speed(self, node, rate, **more):
        """Has the scripted engine on a node claim a prefill rate, and waits until that is known."""

        def replica():
            return next(each for each in self.replicas() if each["node"] == node)

        health = {"prefill_tokens_per_second": rate, "block_tokens": 64} | more
        (self.gates / f"health.{replica()['pid']}").write_text(json.dumps(health))
        self.ask(node=node)
        wait_for(lambda: replica().get("prefill_tokens_per_second") == rate, "the rate")

    def gate(self, name, present=True):
        (self.gates / name).touch() if present else (self.gates / name).unlink()

    def own_gates(self, name, *gates):
        """A directory of gates for engines that are given it as GATES."""
        directory = self.gates / f"{name}.d"
        directory.mkdir()
        for gate in gates:
            (directory / gate).touch()
        return directory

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
            return self.start_server(".")
        if name != "frontend":
            return self.join(join, *flags)
        process = self.spawn(program, name, "--join", join, *flags)
        wait_for(lambda: self.cluster.run("node", "ls", check=False).returncode == 0, name, 90)
        return process
