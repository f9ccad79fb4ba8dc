"""Writes what this version stores and says into a new directory, for test_frozen.py.

Run it through `make freeze`. The keys in it belong to a cluster that exists nowhere else.
"""

import json
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import redis
import surface
from cluster import ROOT, Cluster, wait_for
from mock_hub import MockHub
from nats_client import nats_session
from staging_rig import Relay
from tiny_model import write_model

BUILD = ROOT / "build"
SERVER = "python3 -m http.server {port} --bind 127.0.0.1 --directory {path}"
FILE_SERVER = (
    """sh -c 'exec python3 -m http.server "$0" --bind 127.0.0.1 --directory "$(dirname "$1")"' """
    "{port} {path}"
)


def populate(cluster, work):
    (work / "model").mkdir()
    (work / "model/weights").write_text("frozen weights")
    cluster.run("model", "add", "Modèle", work / "model", "--exec", SERVER, "--ready", "/weights")
    cluster.run("model", "load", "Modèle", "--node", "w1")
    cluster.run("model", "unload", "Modèle")
    cluster.run("tenant", "add", "acme", "--max-bytes", "1MiB", "--model", "Modèle")
    cluster.run("tenant", "add", "gone")
    cluster.run("tenant", "rm", "gone")
    cluster.run("tenant", "purge", "default")
    cluster.run("node", "add", "gone", "--output", cluster.directory / "gone.join")
    cluster.run("node", "rm", "gone")
    w1 = cluster.node("w1")
    (work / "large").write_bytes(bytes(range(256)) * 300)  # in the padded form of a block's file
    put = ["block", "put", "--url", w1["local_url"], "--durable"]
    cluster.run(*put, "--tokens", "11,22")
    cluster.run(*put, "--tokens", "33", "--id", "abi=demo/1", "--file", work / "large")
    with redis.Redis.from_url(w1["resp_url"], password=cluster.api_key) as client:
        client.set("frozen", "value")
    wait_for(lambda: list(cluster.directory.glob("w1/blocks/*/*.cached")), "write-behind")


def serve_and_warm(cluster, work):
    """Leaves a download, a named key, usage and a kept prefix."""
    with MockHub() as hub:
        hub.files["weights"] = b"downloaded weights"
        engine = ["--exec", FILE_SERVER, "--ready", "/weights"]
        cluster.run("model", "add", "fetched", f"{hub.url}/web/weights", *engine)
    key = cluster.report("tenant", "key", "add", "default", "second")["api_key"]
    (cluster.directory / "second.key").write_text(key)
    cluster.run("model", "add", "tiny", write_model(work / "tiny.gguf"), "--threads", "1")
    request = {"model": "tiny", "prompt": "frozen " * 20, "max_tokens": 2}
    with cluster.post("/v1/completions", request, key) as reply:
        reply.read()
    (work / "prefix.json").write_text(json.dumps({"prompt": request["prompt"]}))
    cluster.run("cache", "warm", "tiny", "--file", work / "prefix.json", "--keep", "3650d")


def drop_weights(directory):
    """They would add megabytes to each release."""
    for weights in list(directory.glob("w*/checkpoints/*/files/0/tiny.gguf")):
        shutil.rmtree(weights.parents[2])


def converse(cluster):
    """A line for each connection of the client: all that it sent, and all that it heard."""
    target = cluster.node("w1")["data_url"].removeprefix("tcp://")
    for verb, tokens in [("lookup", "11,22"), ("get", "11,22"), ("put", "11,22"), ("get", "9")]:
        sent, heard = bytearray(), bytearray()
        relay = Relay(target, lambda piece, into=heard: into.extend(piece) or piece)
        relay.shape_request = lambda piece, into=sent: into.extend(piece) or piece
        url = f"tcp://{relay.address}"
        cluster.run("block", verb, "--url", url, "--tokens", tokens, check=False)
        relay.close()
        yield f"{sent.hex()} {heard.hex()}"


def overhear_heartbeat(cluster):
    with nats_session(cluster.directory / "frontend.join") as frontend:
        frontend.say("SUB kvy1.heartbeat.all.w2 1")
        heard = wait_for(lambda: frontend.exchange(b"PONG"), "a heartbeat")
    head = re.match(rb"MSG (\S+) 1 (\d+)\r\n", heard)
    payload = heard[head.end() :][: int(head[2])]
    return f"{head[1].decode()} {payload.hex()}"


def samples():
    for name, kind in sorted(surface.message_types().items()):
        message = surface.fill(kind())
        yield f"{name} {message.SerializeToString().hex()} {surface.spell(message)}"


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def freeze(target, work):
    def write(name, lines):
        (target / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))

    target.mkdir()
    for name, lines in surface.lists(BUILD).items():
        write(name, sorted(lines))
    write("messages", samples())
    # Its certificates have expired by the time it is opened, as those of a stored cluster may.
    settings = {"KVYARD_CERTIFICATE_LIFETIME": "3s"}
    settings["KVYARD_USAGE_RETENTION"] = "36500d"
    with Cluster(BUILD / "kvyard", work / "cluster", 2, settings) as cluster:
        populate(cluster, work)
        serve_and_warm(cluster, work)
        write("link", converse(cluster))
        write("heartbeat", [overhear_heartbeat(cluster)])
        cluster.run("backup", work / "backup.json", "--join", work / "cluster/frontend.join")
    drop_weights(work / "cluster")
    with tarfile.open(target / "stored.tar.xz", "w:xz") as archive:
        for name in ("cluster", "backup.json"):
            archive.add(work / name, name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="kvyard-") as directory:
        freeze(Path(sys.argv[1]), Path(directory))
