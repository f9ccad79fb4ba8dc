"""Split prefill on a model of a Jetson: a throttled engine with no inbound port, on a shaped link.

All of it runs in network namespaces of its own. ROUNDS=N changes the three rounds.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import network
from cluster import ROOT, Cluster, nats_server, read_exports, wait_for
from demo import Answer, ask, logbook
from demo_model import demo_model
from rows import heading, rounded_row
from throttle import throttled

PROGRAM = ROOT / "build/kvyard"
TOKENS = 4000
DECODER_SHARE = 1 / 5
MBIT = 1e6
LINK_MEMORY_SECONDS = 330  # a worker remembers a slow link for 5 minutes
QUESTION = "\n\nWho is the harbour master of Skerry Bay?"


class Fleet:
    """NATS, a frontend and a worker in the datacenter, and a worker at the edge."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.dc, self.edge = network.Host("dc", 10), network.Host("edge", 11, False)
        self.api = Cluster(PROGRAM, directory)
        self.api.exports = {"KVYARD_API_KEY": ""}
        places = [f"--nats={self.dc.address}", f"--frontend={self.dc.address}"]
        self.api.run("init", "--dir", directory, *places)
        self.api.exports |= read_exports(directory / "env")
        self.start(self.dc, "nats1", nats_server(PROGRAM), "--config", "nats.conf")
        self.start(self.dc, "frontend", PROGRAM, "frontend", "--join", "../frontend.join")
        wait_for(lambda: self.api.run("node", "ls", check=False).returncode == 0, "the API", 60)
        self.api.exports["KVYARD_API_KEY"] = self.api.report("tenant", "add", "default")["api_key"]
        self.add_worker(self.dc, "--second-copy-percent", "0")  # nothing else on the link
        self.add_worker(self.edge, "--data-listen", "none")
        self.salts = 0
        self.link_forgotten = 0.0

    def start(self, host: network.Host, name: str, *command: str | Path) -> None:
        home = self.directory / name
        home.mkdir(exist_ok=True)
        with self.api.log_path.open("ab") as log:
            subprocess.Popen([*host.enter, *command], cwd=home, stdout=log, stderr=log)

    def add_worker(self, host: network.Host, *flags: str) -> None:
        join = self.directory / f"{host.name}.join"
        self.api.run("node", "add", host.name, "--output", join)
        self.start(host, host.name, PROGRAM, "worker", "--join", join, *flags)
        wait_for(lambda: self.api.node(host.name)["state"] == "ready", host.name, 60)

    def load(self, model: str, *flags: str) -> None:
        self.api.run("model", "add", model, demo_model(), "--prefill-selector", "node=dc", *flags)
        for node in ("dc", "edge"):
            self.api.run("model", "load", model, "--node", node)

    def replica(self, model: str, node: str) -> Any:
        listed = next(each for each in self.api.report("model", "ls") if each["name"] == model)
        return next(each for each in listed["replicas"] if each["node"] == node)

    def ask(self, model: str, node: str, text: str, cold: bool = True, **fields: Any) -> Answer:
        """The edge's engine is throttled for the whole request."""
        self.salts += cold
        fields |= {"model": model, "cache_salt": str(self.salts), "max_tokens": 8}
        time.sleep(2)  # heartbeats tell of the last request
        with throttled(self.replica(model, "edge")["pid"], DECODER_SHARE):
            return ask(self.api, node, text, **fields)

    def ask_with_frozen_prefiller(self, text: str, after: float) -> Answer:
        worker, engine = self.api.node("dc")["pid"], self.replica("f16", "dc")["pid"]

        def send(number: int) -> None:
            os.kill(worker, number)
            os.killpg(engine, number)

        def freeze() -> None:
            wait_for(lambda: self.api.node("dc")["requests"], "the prefill to begin")
            time.sleep(after)
            send(signal.SIGSTOP)

        threading.Thread(target=freeze).start()
        answer = self.ask("f16", "edge", text)
        send(signal.SIGCONT)
        wait_for(lambda: self.api.node("dc")["state"] == "ready", "the prefiller", 60)
        wait_for(lambda: not self.api.node("dc")["all_requests"], "the prefiller to stop", 60)
        return answer


def sized_prompt(fleet: Fleet) -> str:
    short, longer = (
        fleet.ask("f16", "dc", logbook(days) + QUESTION).prompt_tokens for days in (11, 25)
    )
    return logbook(11 + (TOKENS - short) * 14 // (longer - short)) + QUESTION


def run_round(fleet: Fleet, text: str, figures: dict[str, list[float]]) -> None:
    def note(name: str, answer: Answer, right: Answer | None = None) -> Answer:
        figures[name].append(answer.first_token_seconds)
        prefiller = f", with blocks from {answer.prefill_node}" if answer.prefill_node else ""
        print(f"  {name}: {answer.first_token_seconds:.2f} s{prefiller}", flush=True)
        if right and answer.text != right.text:
            sys.exit(f"{name}: the text is {answer.text!r}, and unsplit it is {right.text!r}")
        return answer

    def split(name: str, model: str, rate: float, right: Answer | None) -> None:
        fleet.edge.limit_rate(rate)
        before, logged = fleet.edge.received_bytes(), len(fleet.api.log())
        answer = note(name, fleet.ask(model, "edge", text), right)
        is_whole = answer.prefill_node and "without its prefiller" not in fleet.api.log()[logged:]
        if rate > MBIT and not is_whole:
            sys.exit(f"{name}: the prefill was not split to its end")
        figures[f"{name} bytes"].append(fleet.edge.received_bytes() - before)
        print(f"    {figures[f'{name} bytes'][-1] / 1e6:.1f} MB on the link", flush=True)

    remote = note("remote", fleet.ask("f16", "dc", text))
    note("alone", fleet.ask("f16", "edge", text, cache_prompt=False), remote)
    time.sleep(max(fleet.link_forgotten - time.monotonic(), 0))
    split("1 Gbit/s", "f16", 1000 * MBIT, remote)
    note("tail", fleet.ask("f16", "edge", text, cold=False), remote)
    split("100 Mbit/s", "f16", 100 * MBIT, remote)
    split("q8_0", "q8", 1000 * MBIT, None)
    frozen = fleet.ask_with_frozen_prefiller(text, remote.first_token_seconds / 10)
    note("frozen", frozen, remote)
    # The link was fast until now, so the split is tried and must be given up.
    fleet.link_forgotten = time.monotonic() + LINK_MEMORY_SECONDS
    split("1 Mbit/s", "f16", MBIT, remote)
    fleet.edge.limit_rate(1000 * MBIT)


def report(figures: dict[str, float]) -> None:
    heading("seconds to the first token", "split", "base")
    rounded_row("the decoder alone; the prefiller alone", figures["alone"], figures["remote"])
    for name, rate in (("1 Gbit/s", 1000 * MBIT), ("100 Mbit/s", 100 * MBIT)):
        transfer = figures[f"{name} bytes"] * 8 / rate
        bound = max(figures["remote"], transfer) + figures["tail"]
        note = f"transfer {transfer:.1f} s, tail {figures['tail']:.1f} s"
        rounded_row(
            f"{name}; prefill or transfer, + tail", figures[name], bound, "<= 1.25", note=note
        )
        rounded_row(f"alone; {name}", figures["alone"], figures[name], ">= 3")
    rounded_row("1 Mbit/s; alone", figures["1 Mbit/s"], figures["alone"], "<= 1.15")
    rounded_row(
        "prefiller frozen at a tenth; alone", figures["frozen"], figures["alone"], "<= 1.15"
    )
    heading("MB on the link", "q8_0", "f16")
    rounded_row(
        "one split", figures["q8_0 bytes"] / 1e6, figures["1 Gbit/s bytes"] / 1e6, "<= 0.55"
    )


def measure() -> None:
    network.make_bridge()
    figures: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        fleet = Fleet(Path(directory) / "site")
        fleet.load("f16", "--context", "8192")
        fleet.load("q8", "--context", "8192", "--cache-type", "q8_0")
        text = sized_prompt(fleet)
        for node in ("dc", "edge"):  # so that both speeds are measured
            fleet.ask("q8", node, text[: len(text) // 8], cache_prompt=False)
        for number in range(int(os.environ.get("ROUNDS", "3"))):
            print(f"round {number + 1}", flush=True)
            run_round(fleet, text, figures)
    report({name: statistics.median(values) for name, values in figures.items()})


def main() -> None:
    os.environ["PATH"] += ":/usr/sbin"
    if lack := network.why_not():
        print(f"skipped, as this host allows no network namespaces with nftables: {lack}")
        return
    demo_model()  # there is no way out of the namespaces
    subprocess.run([*network.UNSHARE, sys.executable, __file__], check=True)


if __name__ == "__main__":
    measure()
