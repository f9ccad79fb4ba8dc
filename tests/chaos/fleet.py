"""Three NATS servers, two frontends and three workers, set up as an operator would."""

import json
import os
import re
import subprocess
from pathlib import Path

from cluster import Cluster, nats_server, read_exports, wait_for
from network import Host
from throttle import build_slow_library

SERVERS = ["nats1", "nats2", "nats3"]
FRONTENDS = ["f1", "f2"]
WORKERS = ["w1", "w2", "w3"]
BEHIND_NAT = "w3"
# Small, so that blocks are evicted from both tiers all the time.
WORKER_SETTINGS = ["--ram-budget", "8MiB", "--disk-budget", "16MiB"]


class Fleet:
    def __init__(self, program, directory):
        self.program, self.directory = program, directory
        names = SERVERS + FRONTENDS + WORKERS
        self.hosts = {n: Host(n, 10 + i, n != BEHIND_NAT) for i, n in enumerate(names)}
        self.processes = {}
        self.slow_server = directory / "llama-server"
        self.apis = {name: Cluster(program, directory / name) for name in FRONTENDS}

    def slow_down_split_model(self):
        """A llama-server that takes 2 ms more for each token of split.gguf."""
        engine = self.program.with_name("kvyard-engine-llama")
        listing = subprocess.check_output([engine, "--devices"], text=True)
        server = re.match(r"server (.*llama-server\S*) ", listing)[1]
        library, pace = build_slow_library(self.directory), self.directory / "pace"
        pace.write_text("2000 0")
        self.slow_server.write_text(
            f'#!/bin/sh\ncase "$*" in *split.gguf*)\n'
            f'export LD_PRELOAD="$LD_PRELOAD {library}" PACE={pace}\nesac\nexec "{server}" "$@"\n'
        )
        self.slow_server.chmod(0o755)

    def found(self):
        places = [f"--nats={self.hosts[name].address}" for name in SERVERS]
        places += [f"--frontend={self.hosts[name].address}" for name in FRONTENDS]
        init = [self.program, "init", "--dir", self.directory, *places]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        self.slow_down_split_model()
        exports = read_exports(self.directory / "env") | {"KVYARD_API_KEY": ""}
        for name, api in self.apis.items():
            api.exports = exports | {"KVYARD_URL": f"https://{self.hosts[name].address}:8080"}
        for name in SERVERS + FRONTENDS:
            self.start(name)
        for api in self.apis.values():
            wait_for(lambda a=api: a.run("node", "ls", check=False).returncode == 0, api.url, 120)
        for name in WORKERS:
            join = self.directory / f"{name}.join"
            self.insist("node", "add", name, "--replace", "--output", join)
            self.start(name)
        # It stays below its fair share of each store, so that the load never evicts its blocks.
        self.quiet_key = json.loads(self.insist("tenant", "add", "quiet", "--json"))["api_key"]

    def insist(self, *command):
        """Runs an admin command until it works, and returns its output."""

        def attempt():
            done = self.apis["f1"].run(*command, check=False)
            return done.returncode == 0 and done

        return wait_for(attempt, " ".join(map(str, command)), 120).stdout

    def start(self, name):
        home = self.directory / name
        home.mkdir(exist_ok=True)
        if name in SERVERS:
            command = [nats_server(self.program), "--config", "nats.conf"]
        elif name in FRONTENDS:
            command = [self.program, "frontend", "--join", "../frontend.join", "--dir", home]
        else:
            command = [self.program, "worker", "--join", f"../{name}.join", *WORKER_SETTINGS]
            command += ["--llama-server", self.slow_server] if name == BEHIND_NAT else []
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [*self.hosts[name].enter, *command], cwd=home, stdout=log, stderr=log
            )

    def dead(self):
        """With each one's exit status, or its signal as a negative number."""
        statuses = {name: process.poll() for name, process in self.processes.items()}
        return {name: status for name, status in statuses.items() if status is not None}

    def footprint(self, name):
        """Resident MiB and open descriptors."""
        proc = Path(f"/proc/{self.processes[name].pid}")
        pages = int((proc / "statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE") >> 20, len(os.listdir(proc / "fd"))

    def stop(self):
        """Returns those that did not end well."""
        for name in WORKERS + FRONTENDS:
            self.processes[name].terminate()
        return [name for name in WORKERS + FRONTENDS if self.processes[name].wait(120) != 0]
