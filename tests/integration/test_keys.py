"""Tenants' named keys, the read-only key, and the log's account of the admin API."""

import json
import re
import socket
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import urlsplit
from urllib.request import Request

import pytest
import redis
from cluster import wait_for
from rig import ENGINE, refusal
from surface import routes

ENDLESS = {"model": "m", "stream": True}
NUMBERS = count()


@pytest.fixture(scope="module")
def cluster(up_for_module, tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    (directory / "m.bin").write_text("m")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATES", str(directory))
        started = up_for_module(workers=1, engine=ENGINE, engine_env="GATES", log_format="json")
    started.run("model", "add", "m", directory / "m.bin")
    return started


def admin(cluster, route, key=None, **fields):
    key = key or cluster.exports["KVYARD_ADMIN_KEY"]
    with cluster.post(f"/admin/v1/{route}", fields, key) as reply:
        return json.load(reply)["result"]


def lines(cluster, message):
    logged = [json.loads(line) for line in cluster.log().splitlines() if line.startswith("{")]
    return [line for line in logged if line["message"] == message]


class Tenant:
    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"a&b é+{next(NUMBERS)}"
        self.default = admin(cluster, "tenants/add", name=self.name)["api_key"]
        self.node = cluster.node("w1")

    def key(self, verb, *words):
        return self.cluster.report("tenant", "key", verb, self.name, *words)

    def call(self, verb, key_name, **fields):
        route = f"tenants/keys/{verb}"
        return admin(self.cluster, route, name=self.name, key_name=key_name, **fields)

    def redis(self, key):
        return redis.from_url(self.node["resp_url"], password=key, socket_timeout=60)

    def block(self, verb, key):
        place = ["--url", self.node["local_url"], "--tokens", "1"]
        return self.cluster.report("block", verb, *place, key=key, check=False)["status"]

    def assert_refused(self, key):
        assert refusal(self.cluster.get, "/v1/models", key)[0] == 401
        assert self.block("lookup", key) == "UNAUTHORIZED"
        with pytest.raises(redis.AuthenticationError):
            self.redis(key).ping()


@pytest.fixture
def tenant(cluster):
    return Tenant(cluster)


def goes_on(stream):
    return all(b"error" not in line and line for line in (stream.readline() for _ in range(200)))


def test_a_named_key_reaches_the_tenants_data_everywhere_and_is_logged(cluster, tenant):
    key = tenant.key("add", " CI é ")["api_key"]
    assert (tenant.block("put", key), tenant.block("lookup", tenant.default)) == ("OK", "HIT")
    tenant.redis(key).set("k", "v")
    assert tenant.redis(tenant.default).get("k") == b"v"
    cluster.post("/v1/completions", {"model": "m"}, key).read()
    wait_for(lambda: "CI é" in [n["key_name"] for n in lines(cluster, "request ended")], "its line")
    assert [each["key_name"] for each in tenant.key("ls")] == ["default", "CI é"]
    assert re.search(r"CI é +valid +20\S+ +never", cluster.run("tenant", "key", "ls").stdout)
    cluster.run("tenant", "rotate", tenant.name)
    tenant.assert_refused(tenant.default)
    assert tenant.block("lookup", key) == "HIT" and key not in cluster.log()


def test_rotation_by_expiry_ends_no_stream_and_removal_only_its_own(cluster, tenant):
    with cluster.post("/v1/completions", ENDLESS, tenant.default) as old:
        pooled = tenant.redis(tenant.default)
        pooled.ping()
        new = tenant.key("add", "new")["api_key"]
        assert tenant.key("set", "Default", "--expires", "now")["expired"]
        tenant.assert_refused(tenant.default)
        error = refusal(cluster.get, "/v1/models", tenant.default)[1]
        assert "'default' expired at 20" in error["message"]
        with pytest.raises(redis.AuthenticationError):
            pooled.get("k")
        with cluster.post("/v1/completions", ENDLESS, new) as other:
            assert goes_on(old)
            tenant.key("rm", "default")
            last = old.read().strip().rpartition(b"data: ")[2]
            assert json.loads(last)["error"]["code"] == "invalid_api_key"
            assert goes_on(other)
    assert [each["key_name"] for each in tenant.key("ls")] == ["new"]
    again = cluster.report("tenant", "rotate", tenant.name)["api_key"]
    tenant.key("rm", "NEW")
    tenant.assert_refused(new)
    assert tenant.block("put", again) == "OK"


def test_a_key_expires_by_the_clock_and_a_body_on_its_way_is_served(cluster, tenant):
    key = tenant.call("add", "brief")["api_key"]
    url, body = urlsplit(cluster.url), b'{"model": "m"}'
    head = f"Authorization: Bearer {key}\r\nContent-Length: {len(body)}\r\nExpect: 100-continue"
    with socket.create_connection((url.hostname, url.port), 60) as link:
        link.sendall(f"POST /v1/completions HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode())
        assert b" 100 " in link.recv(4096)
        tenant.call("set", "brief", expires="1s")
        wait_for(lambda: tenant.block("lookup", key) == "UNAUTHORIZED", "the expiry")
        tenant.assert_refused(key)
        link.sendall(body)
        assert link.recv(4096).startswith(b"HTTP/1.1 200")
    tenant.call("set", "brief", expires="Never")
    assert tenant.block("put", key) == "OK"


def test_an_expiry_is_a_duration_or_a_date_and_a_mistake_changes_nothing(tenant):
    for text in ("90d", " in 90 Days ", "2160h"):
        expires = datetime.fromisoformat(tenant.call("set", "default", expires=text)["expires"])
        assert abs(expires - datetime.now(UTC) - timedelta(days=90)) < timedelta(minutes=5)
    assert tenant.call("add", "k", expires="31 Jan 2199")["expires"] == "2199-01-31T00:00:00Z"
    before = tenant.key("ls")
    for verb, name, fields, status, advice in [
        ("set", "k", {"expires": "01/02/2199"}, 400, "day or the month first"),
        ("set", "k", {"expires": "2001-01-01"}, 400, "has passed"),
        ("set", "k", {"expires": "0"}, 400, "now or never"),
        ("set", "k", {"expires": "3 months"}, 400, "weeks, days"),
        ("add", "K", {}, 409, "already has a key"),
        ("add", "x" * 65, {}, 400, "1 to 64 bytes"),
        ("add", "a\nb", {}, 400, "control characters"),
        ("rm", "other", {}, 404, "no key named"),
        ("rm", tenant.default, {}, 400, "not the key"),
    ]:
        code, error, _ = refusal(tenant.call, verb, name, **fields)
        assert code == status and advice in error["message"], error
    assert tenant.key("ls") == before and tenant.default not in tenant.cluster.log()


def test_a_tenant_has_at_most_100_named_keys(tenant):
    keys = [tenant.call("add", f"k{n}")["api_key"] for n in range(100)]
    assert "limit of 100" in refusal(tenant.call, "add", "more")[1]["message"]
    tenant.call("rm", "k50")
    tenant.call("add", "more")
    statuses = [tenant.block("lookup", key) for key in keys[49:52]]
    assert statuses == ["MISS_ABSENT", "UNAUTHORIZED", "MISS_ABSENT"]


def test_the_read_only_key_reads_no_secret_and_changes_nothing(cluster):
    secret = {
        "exec": [{"value": "serve {port} --token exec-secret"}],
        "env": [{"value": "A=env-secret"}],
    }
    admin(cluster, "models/add", name="s", path="org/repo", server=secret | {"stateless": True})
    key = cluster.report("admin", "read-key")["read_key"]
    for path in ["/status", "/metrics", "/admin/v1/status", "/admin/v1/models"]:
        request = Request(cluster.url + path, headers={"Authorization": f"Bearer {key}"})
        assert b"-secret" not in cluster.open(request).read()
    for words in ("status", "node ls", "tenant ls", "tenant key ls", "model ls"):
        cluster.run(*words.split(), "--admin-key", key)
    changes = [route.split()[1] for route in routes() if route.startswith("POST /admin/")]
    assert len(changes) > 20
    assert {refusal(cluster.post, path, {"name": "s"}, key)[0] for path in changes} == {403}
    assert refusal(cluster.get, "/v1/models", key)[0] == 401
    other = cluster.report("admin", "read-key")["read_key"]
    assert refusal(cluster.get, "/admin/v1/nodes", key)[0] == 401
    assert cluster.get("/admin/v1/nodes", other)
    cluster.run("admin", "read-key", "--remove")
    assert refusal(cluster.get, "/admin/v1/nodes", other)[0] == 401
    assert not re.search(f"-secret|{key}|{other}", cluster.log())


def test_each_admin_change_leaves_one_line(cluster, tenant):
    before = len(lines(cluster, "admin call"))
    cluster.run("tenant", "ls")
    cluster.run("tenant", "set", tenant.name, "--max-pins", "7")
    refusal(admin, cluster, "models/add", name="x\ny", server={"url_key": "url-secret"})
    refusal(admin, cluster, "models/rm", name="https://host/m.gguf?signature=url-secret")
    logged = wait_for(lambda: (found := lines(cluster, "admin call")[before:])[2:] and found, "all")
    fields = ("address", "route", "given", "outcome", "status")
    assert [tuple(map(line.get, fields)) for line in logged] == [
        ("127.0.0.1", "/admin/v1/tenants/set", "max_pins=7", "done", 200),
        ("127.0.0.1", "/admin/v1/models/add", "server", "failed", 400),
        ("127.0.0.1", "/admin/v1/models/rm", None, "failed", 404),
    ]
    assert logged[0]["name"] == tenant.name and "url-secret" not in cluster.log()


def test_refused_keys_cannot_flood_the_log_and_no_level_hides_the_account(rig):
    cluster = rig.start(shifted=True, log_format="json", log_level="warn")
    read_key = cluster.report("admin", "read-key")["read_key"]
    for key in [None, *["wrong-key"] * 49]:
        refusal(cluster.get, "/admin/v1/nodes", key)
    reasons = [line["reason"] for line in lines(cluster, "admin key refused")]
    assert reasons == ["missing", *["invalid"] * 19] and "wrong-key" not in cluster.log()
    rig.add()
    rig.gate("closed")
    load = rig.spawn(cluster.program, "model", "load", "m")
    rig.await_phase("loading")
    load.terminate()
    wait_for(lambda: lines(cluster, "admin call")[-1]["outcome"] == "interrupted", "its line")
    cluster.exports["KVYARD_ADMIN_KEY"] = cluster.report("admin", "rotate")["admin_key"]
    rig.shift("frontend", 61)
    summary = "more admin keys were refused than are logged in a minute"
    assert wait_for(lambda: lines(cluster, summary), "the summary")[0]["count"] == 30
    assert refusal(admin, cluster, "tenants/rm", read_key, name="default")[0] == 403
    assert lines(cluster, "admin key refused")[-1]["reason"] == "read-only"
