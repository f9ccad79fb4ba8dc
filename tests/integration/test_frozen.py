"""What each release stored, said and named. Mend the code when one fails, never tests/frozen."""

import json
import shutil
import socket
import tarfile

import pytest
import redis
import surface
from cluster import DIRECT, ROOT, Cluster, wait_for
from nats_client import nats_session

RELEASES = sorted(ROOT.glob("tests/frozen/[0-9]*"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def lines(release, name):
    found = (release / f"{name}.txt").read_text().splitlines()
    assert found
    return found


def unpack(release, kvyard, directory):
    with tarfile.open(release / "stored.tar.xz") as archive:
        archive.extractall(directory)
    return Cluster(kvyard, directory / "cluster")


@pytest.fixture(scope="module")
def thawed(release, kvyard, tmp_path_factory):
    cluster = unpack(release, kvyard, tmp_path_factory.mktemp("thawed"))
    saved = (cluster.directory / "cluster.json").read_text()
    nats_user = json.loads((cluster.directory / "w1.join").read_text())["nats_jwt"]
    with cluster:
        # Otherwise `up` would have hidden a loss, by making new ones.
        assert cluster.api_key in saved
        assert nats_user in (cluster.directory / "w1.join").read_text()
        yield cluster
    assert "Sanitizer" not in cluster.log()


def check_records(release, cluster):
    tenants = {tenant["name"]: tenant for tenant in cluster.report("tenant", "ls")}
    assert tenants.keys() == {"default", "acme"}
    assert (tenants["acme"]["max_bytes"], tenants["acme"]["models"]) == (1 << 20, ["Modèle"])
    models = {model["name"]: model["bytes"] for model in cluster.report("model", "ls")}
    assert models.pop("Modèle") == 14
    assert models.keys() == (set() if release.name == "0.1.0" else {"fetched", "tiny"})
    assert [prefix["model"] for prefix in cluster.report("cache", "ls")] == sorted(
        models.keys() & {"tiny"}
    )
    assert [node["name"] for node in cluster.report("node", "ls")] == ["w1", "w2"]


def test_no_public_name_is_gone_or_changed(release, build):
    for name, current in surface.lists(build).items():
        assert not set(lines(release, name)) - current, name


def test_every_message_reads_as_it_did(release):
    kinds = surface.message_types()
    for line in lines(release, "messages"):
        name, data, meaning = line.split(" ", 2)
        assert surface.spell(kinds[name].FromString(bytes.fromhex(data))) == meaning


def test_records_open(release, thawed):
    check_records(release, thawed)
    join = ["--join", thawed.directory / "gone.join", "--nats-url", nats_url(thawed)]
    assert "the node was removed" in thawed.run("worker", *join, check=False).stderr


def nats_url(cluster):
    return json.loads((cluster.directory / "frontend.join").read_text())["nats_url"]


def test_blocks_open(thawed, tmp_path):
    w1 = thawed.node("w1")
    get = ["block", "get", "--url", w1["local_url"]]
    assert thawed.report(*get, "--tokens", "11,22")["status"] == "HIT"
    thawed.run(*get, "--tokens", "33", "--id", "abi=demo/1", "--file", tmp_path / "large")
    assert (tmp_path / "large").read_bytes() == bytes(range(256)) * 300
    with redis.Redis.from_url(w1["resp_url"], password=thawed.api_key) as client:
        assert client.get("frozen") == b"value"


def weights_of(cluster, name):
    """As the model's engine reads them."""
    cluster.run("model", "load", name, "--node", "w1")
    [model] = [model for model in cluster.report("model", "ls") if model["name"] == name]
    with open(f"/proc/{model['replicas'][0]['pid']}/cmdline") as command:
        port = command.read().split("\0http.server\0")[1].split("\0")[0]
    with DIRECT.open(f"http://127.0.0.1:{port}/weights") as weights:
        return weights.read()


def test_a_staged_checkpoint_loads_though_its_source_is_gone(thawed):
    assert weights_of(thawed, "Modèle") == b"frozen weights"


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name, indirect=True)
def test_a_download_a_named_key_and_usage_open(thawed):
    assert weights_of(thawed, "fetched") == b"downloaded weights"
    key = (thawed.directory / "second.key").read_text()
    get = ["block", "get", "--url", thawed.node("w1")["local_url"], "--tokens", "11,22"]
    assert thawed.report(*get, key=key)["status"] == "HIT"
    [row] = thawed.report("usage")
    assert (row["model"], row["requests"], row["completion_tokens"]) == ("tiny", 1, 2)


def test_a_client_of_the_release_hears_the_same_on_the_direct_link(release, thawed):
    host, port = thawed.node("w1")["data_url"].removeprefix("tcp://").split(":")
    for line in lines(release, "link"):
        sent, heard = map(bytes.fromhex, line.split())
        with socket.create_connection((host, int(port)), 60) as link, link.makefile("rb") as answer:
            link.sendall(sent)
            assert answer.read(len(heard)) == heard


def test_a_backup_restores_and_a_worker_of_the_release_is_heard(release, kvyard, tmp_path, rig):
    rig.cluster = rig.founded = cluster = unpack(release, kvyard, tmp_path)
    with cluster:  # which finds free ports
        pass
    shutil.rmtree(cluster.directory / "nats")
    rig.restart("nats")
    cluster.run("restore", tmp_path / "backup.json", "--join", cluster.directory / "frontend.join")
    rig.restart("frontend")
    check_records(release, cluster)
    subject, data = lines(release, "heartbeat")[0].split()
    message = f"PUB {subject} {len(data) // 2}\r\n".encode() + bytes.fromhex(data)
    with nats_session(cluster.directory / "w2.join") as worker:
        worker.say("SUB kvy1.worker.w2.* 1")
        wait_for(lambda: b"MSG kvy1.worker.w2." in worker.exchange(message), "its tenant table")
    assert cluster.node("w2")["version"] == release.name
