"""Kills, stops, pauses and partitions each part of a cluster under load, and checks the answers."""

import argparse
import itertools
import math
import os
import random
import re
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import network
from cluster import wait_for
from fleet import FRONTENDS, SERVERS, WORKERS, Fleet
from tiny_model import write_model
from traffic import HUNG_SECONDS, MODEL, SPLIT_MODEL, Traffic

NO_NAMESPACES = 77
# Workers are offline after 4 s, frontends lose their jobs after 8 s, and streams end after 15 s.
SHORT_FAULT_SECONDS = (5, 6)
FAULT_SECONDS = (1, 25)


@contextmanager
def kill(fleet, name, _):
    fleet.processes[name].kill()
    fleet.processes[name].wait()
    yield
    fleet.start(name)


@contextmanager
def pause(fleet, name, _):
    fleet.processes[name].send_signal(signal.SIGSTOP)
    yield
    fleet.processes[name].send_signal(signal.SIGCONT)


@contextmanager
def partition(fleet, name, chance):
    """From all other parts, or from some. Clients still reach it."""
    others = [host.address for host in fleet.hosts.values() if host.name != name]
    some = chance.sample(others, chance.choice([len(others), len(others) // 2]))
    fleet.hosts[name].cut_from(some)
    yield
    fleet.hosts[name].cut_from([])


@contextmanager
def stop(fleet, name, chance):
    """With SIGTERM, half of the time after `node drain`. Its peers must then have its blocks."""
    tokens, file = str(chance.getrandbits(31)), fleet.directory / "handed"
    payload = chance.randbytes(64 << 10)

    def block(verb, node):
        url = fleet.apis["f1"].node(node)["local_url"]
        command = ["block", verb, "--url", url, "--tokens", tokens, "--file", file]
        return fleet.apis["f1"].report(*command, key=fleet.quiet_key, check=False)["status"]

    file.write_bytes(payload)
    assert block("put", name) == "OK"
    if chance.random() < 0.5:
        fleet.insist("node", "drain", name)
    fleet.processes[name].terminate()
    assert fleet.processes[name].wait(HUNG_SECONDS) == 0, f"{name} did not end well"
    file.unlink()
    reader = chance.choice([each for each in WORKERS if each != name])
    # After an earlier fault, the reader may avoid the new holder for a few seconds.
    wait_for(lambda: block("get", reader) == "HIT", f"the block that {name} had")
    assert file.read_bytes() == payload, "a handover changed a block"
    yield
    fleet.start(name)
    fleet.insist("node", "resume", name)


def short_plan(chance):
    """Each fault on one part of each kind, and then a handover."""
    kinds = itertools.product([kill, pause, partition], [SERVERS, FRONTENDS, WORKERS])
    steps = [(fault, chance.choice(names)) for fault, names in kinds]
    for step in chance.sample(steps, len(steps)):
        yield *step, chance.uniform(*SHORT_FAULT_SECONDS)
    yield stop, chance.choice(WORKERS), 0


def long_plan(chance, minutes):
    """Each fault on each part, round after round."""
    end = time.monotonic() + minutes * 60
    steps = list(itertools.product([kill, pause, partition], SERVERS + FRONTENDS + WORKERS))
    steps += [(stop, name) for name in WORKERS]
    while True:
        for step in chance.sample(steps, len(steps)):
            if time.monotonic() > end:
                return
            yield *step, chance.uniform(*FAULT_SECONDS)


def await_health(traffic):
    for pair in itertools.product(FRONTENDS, WORKERS):
        wait_for(lambda p=pair: traffic.answers(*p) or time.sleep(0.2), f"{pair}", HUNG_SECONDS)


def inflict(fleet, traffic, chance, fault, name, seconds):
    traffic.harmed[name] = math.inf
    with fault(fleet, name, chance):
        began = time.monotonic()
        # No single point of failure: some frontend answers while the fault lasts.
        spared = [each for each in FRONTENDS if each != name]
        wait_for(lambda: traffic.answers(chance.choice(spared), None), "an answer", HUNG_SECONDS)
        answered = time.monotonic() - began
        time.sleep(max(0, seconds - answered))
    healed = time.monotonic()
    assert not fleet.dead(), f"{fleet.dead()} ended by themselves"
    await_health(traffic)
    traffic.harmed[name] = time.monotonic()
    sizes = " ".join("{}={}/{}".format(n, *fleet.footprint(n)) for n in FRONTENDS + WORKERS)
    print(
        f"{time.strftime('%T')} {fault.__name__:9} {name:5} for {healed - began:4.1f} s:",
        f"answered after {answered:4.1f} s, whole {time.monotonic() - healed:4.1f} s later;",
        f"MiB/descriptors {sizes}",
        flush=True,
    )
    time.sleep(1)  # so that some requests meet no fault at all


def leftovers(api):
    nodes = api.report("node", "ls")
    counts = {(n["name"], k): n[k] for n in nodes for k in ("requests", "all_requests", "pins")}
    counts |= {(model["name"], "jobs"): model["jobs"] for model in api.report("model", "ls")}
    return {what: count for what, count in counts.items() if count}


def check_end(fleet, traffic):
    for api in fleet.apis.values():
        try:
            wait_for(lambda a=api: not leftovers(a), "all counts to be zero", 60)
        except TimeoutError:
            raise AssertionError(f"{api.url} is left with {leftovers(api)}") from None
        known = {(k, each["name"]) for k in ("tenant", "model") for each in api.report(k, "ls")}
        assert not set(traffic.registered) - known, f"lost: {set(traffic.registered) - known}"
    for needed in (
        "answered cold",
        "answered from blocks",
        "answered after a split",
        "block get HIT",
    ):
        assert traffic.counts[needed], f"nothing was {needed}"
    assert traffic.registered, "nothing was registered"
    assert not (ended_badly := fleet.stop()), f"{ended_badly} did not end well"
    for log in fleet.directory.glob("*.log"):
        assert not re.search("Sanitizer|runtime error:", log.read_text()), f"see {log}"


def run(options):
    network.make_bridge()
    chance = random.Random(options.seed)
    fleet = Fleet(options.build.resolve() / "kvyard", options.dir.resolve())
    fleet.found()
    path = write_model(fleet.directory / "tiny.gguf")
    # A request alone on its engine gets exactly the same tokens, from blocks or cold.
    engine = ["--threads", "1", "--slots", "1"]
    fleet.insist("model", "add", MODEL, path, *engine, "--min-replicas", str(len(WORKERS)))
    fleet.insist("model", "add", "spare", path, *engine)
    split = [write_model(fleet.directory / "split.gguf"), "--prefill-selector", "node=w1"]
    fleet.insist("model", "add", SPLIT_MODEL, *split, *engine, "--min-replicas", str(len(WORKERS)))
    traffic = Traffic(fleet, options.seed)
    await_health(traffic)
    traffic.learn_answers()
    traffic.start()
    try:
        for step in long_plan(chance, options.minutes) if options.minutes else short_plan(chance):
            inflict(fleet, traffic, chance, *step)
        traffic.stop()
    finally:
        print(*(f"{n:7} {what}" for what, n in sorted(traffic.counts.items())), sep="\n")
        print(*traffic.wrongs[:20], sep="\n")
    assert not traffic.wrongs, f"{len(traffic.wrongs)} calls went wrong"
    check_end(fleet, traffic)
    print("No wrong answer, hung request or lost registration; pins, jobs and requests are at 0.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--dir", type=Path, required=True, help="a new one, for state and logs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=0, help="0 for the short form")
    arguments = parser.parse_args()
    os.environ["PATH"] += ":/usr/sbin"
    if os.environ.pop("CHAOS_INSIDE", None):
        run(arguments)
    elif lack := network.why_not():
        print(f"skipped, as this host allows no network namespaces with nftables: {lack}")
        sys.exit(NO_NAMESPACES)
    else:
        inside = os.environ | {"CHAOS_INSIDE": "1"}
        os.execvpe("unshare", [*network.UNSHARE, sys.executable, *sys.argv], inside)
