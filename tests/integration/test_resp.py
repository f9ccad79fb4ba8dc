"""The Redis protocol, with redis-py, redis-cli and redis-benchmark."""

import asyncio
import itertools
import os
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import redis
import redis.asyncio
from cluster import wait_for
from rig import free_ports

MIB = 1 << 20
NUMBERS = itertools.count()


class Tenant:
    def __init__(self, cluster, *quotas):
        self.cluster, self.name = cluster, f"t{next(NUMBERS)}"
        self.key = cluster.report("tenant", "add", self.name, *quotas)["api_key"]
        self.urls = {node["name"]: node["resp_url"] for node in cluster.report("node", "ls")}
        self.trust = {}
        if "KVYARD_CA" in cluster.exports:
            self.trust = {"ssl_ca_certs": cluster.exports["KVYARD_CA"]}

    def client(self, node="w1", **options):
        options = {"password": self.key, "socket_timeout": 60} | self.trust | options
        return redis.from_url(self.urls[node], **options)

    def tool(self, program, *arguments, **options):
        url = urlsplit(self.urls["w1"])
        tls = ["--tls", "--cacert", *self.trust.values()] if self.trust else []
        command = [program, "-h", url.hostname, "-p", str(url.port), "-a", self.key, *tls]
        return subprocess.run([*command, *arguments], capture_output=True, check=True, **options)

    def dial(self, log_in=True):
        url = urlsplit(self.urls["w1"])
        connection = socket.create_connection((url.hostname, url.port), 60)
        if log_in:
            connection.sendall(encode("AUTH", self.key))
            assert connection.recv(5) == b"+OK\r\n"
        return connection


def encode(*words):
    parts = [word.encode() if isinstance(word, str) else word for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


def rest_of(connection):
    """All that comes until the worker closes."""
    with connection, connection.makefile("rb") as replies:
        return replies.read()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def await_value(client, key, value):
    wait_for(lambda: client.get(key) == value, f"{key} to be found")


@pytest.fixture(scope="module")
def cluster(up_for_module):
    return up_for_module(ram_budget="128MiB", disk_budget=0)


@pytest.fixture(scope="module")
def secure(up_for_module):
    return up_for_module(encryption="always", disk_budget=0)


@pytest.fixture(scope="module", autouse=True)
def early_callers(cluster):
    """Two connections, with and without a key, that stay idle while the other tests run."""
    tenant = Tenant(cluster)
    with tenant.dial() as known, tenant.dial(log_in=False) as anonymous:
        yield known, anonymous


@pytest.fixture
def tenant(cluster):
    return Tenant(cluster)


@pytest.fixture(params=["cluster", "secure"])
def either_tenant(request):
    return Tenant(request.getfixturevalue(request.param))


@pytest.mark.parametrize("protocol", [2, 3])
def test_values_of_any_size_come_back_exactly(either_tenant, protocol):
    client = either_tenant.client(protocol=protocol, client_name="test")
    # Around the page, the trailer's place in it, the largest copied value, and the pieces.
    sizes = [0, 1, 4061, 4062, 4063, 4080, 16384, 16385, 262_119, MIB, 9 * MIB + 1]
    values = {f"ключ\0\r\n{size}": noise(size, size) for size in sizes} | {"": b"\r\n"}
    assert client.ping() and client.echo("é") == "é".encode()
    for key, value in values.items():
        assert client.get(key) is None
        assert client.set(key, value)
        assert client.get(key) == value
    assert client.mget("absent", *values) == [None, *values.values()]
    assert client.exists("absent", "", *values) == len(values) + 1
    assert client.delete("absent", *values) == len(values)
    assert client.exists(*values) == 0


def test_info_has_what_clients_read_and_tells_only_of_the_tenant(cluster, tenant):
    limited = Tenant(cluster, "--max-bytes", "3MiB")
    client = limited.client()
    client.set("k", noise(MIB))
    with limited.dial():
        info = client.info()
    assert (info["arch_bits"], info["cluster_enabled"], info["loading"]) == (64, 0, 0)
    assert (info["connected_clients"], info["maxmemory"]) == (2, 3 * MIB)
    assert MIB < info["used_memory"] < 2 * MIB
    wait_for(lambda: client.info()["connected_clients"] == 1, "the connection to end")
    assert client.info("CLIENTS") == {"connected_clients": 1}
    assert client.info("clients", "cluster") == {"connected_clients": 1, "cluster_enabled": 0}
    assert client.info("everything").keys() == info.keys() and client.info("nonsense") == {}
    other = tenant.client().info()
    assert (other["connected_clients"], other["used_memory"], other["maxmemory"]) == (1, 0, 0)


@pytest.mark.parametrize("protocol", [2, 3])
def test_config_get_takes_several_names_and_patterns(cluster, protocol):
    client = Tenant(cluster, "--max-bytes", "3MiB").client(protocol=protocol)
    assert client.config_get("MaxMemory", "save") == {"maxmemory": str(3 * MIB), "save": ""}
    assert client.config_get("max*", "maxmemory").keys() == {"maxmemory", "maxmemory-policy"}
    assert client.config_get()["appendonly"] == "no"
    assert client.config_get("nonsense", "save\0", "*" * 60_000) == {}
    for words in ("CONFIG", "GET"), ("CONFIG", "SET", "save", ""), ("CONFIG", "GET", *"x" * 257):
        with pytest.raises(redis.ResponseError, match="CONFIG"):
            client.execute_command(*words)


def test_nothing_works_before_auth(tenant):
    tenant.client().set("k", "v")
    connection = tenant.dial(log_in=False)
    commands = [("GET", "k"), ("SET", "k", noise(MIB)), ("DEL", "k"), ("EXISTS", "k"), ("PING",)]
    commands += [("INFO",), ("MULTI",), ("HELLO", "3"), ("NONSENSE",), ("AUTH", "")]
    commands += [("AUTH", tenant.cluster.exports["KVYARD_ADMIN_KEY"]), ("AUTH", tenant.key + "\0")]
    commands += [("AUTH", "another", tenant.key), ("MGET", "k"), ("QUIT",)]
    connection.sendall(b"".join(encode(*command) for command in commands))
    codes = [line.split()[0] for line in rest_of(connection).splitlines()]
    assert codes == [b"-NOAUTH"] * 9 + [b"-WRONGPASS"] * 4 + [b"-NOAUTH", b"+OK"]
    assert tenant.client(username=tenant.name.upper()).get("k") == b"v"
    assert tenant.client(password=f" {tenant.key}\r\n").get("k") == b"v"
    assert tenant.key not in tenant.cluster.log()


def test_another_tenant_neither_sees_nor_changes_a_key(tenant):
    mine, theirs = tenant.client(), Tenant(tenant.cluster)
    mine.set("k", "mine")
    await_value(tenant.client("w2"), "k", b"mine")
    assert mine.exists("k")
    for client in map(theirs.client, ("w1", "w2")):
        assert (client.get("k"), client.exists("k"), client.delete("k")) == (None, 0, 0)
    theirs.client().set("k", "theirs")
    assert mine.get("k") == b"mine"
    connection = tenant.dial()
    connection.sendall(encode("AUTH", theirs.key) + encode("GET", "k") + encode("QUIT"))
    assert rest_of(connection) == b"+OK\r\n$6\r\ntheirs\r\n+OK\r\n"


def test_a_value_is_found_from_another_worker(either_tenant):
    first, second = either_tenant.client(), either_tenant.client("w2")
    for key in "abc":
        first.set(key, noise(MIB, key))
    wait_for(lambda: second.exists("c"), "c to be found")
    assert second.mget("a", "absent", "b") == [noise(MIB, "a"), None, noise(MIB, "b")]
    first.delete("c")
    assert second.get("c") == noise(MIB, "c")


def test_a_deleted_value_does_not_come_back_from_a_peer_but_a_newer_one_does(tenant):
    first, second = tenant.client(), tenant.client("w2")
    second.set("pulled", "old")
    second.set("never pulled", "old")
    second.set("last", "x")
    await_value(first, "last", b"x")
    assert first.exists("pulled")
    assert first.delete("pulled", "never pulled") == 1
    assert first.mget("pulled", "never pulled") == [None, None]
    assert first.exists("pulled", "never pulled") == 0
    assert second.get("pulled") == b"old"
    second.set("pulled", "new")
    await_value(first, "pulled", b"new")


def test_an_evicted_value_is_not_replaced_by_a_peers_older_one(cluster):
    tenant = Tenant(cluster, "--max-bytes", "3MiB")
    first, second = tenant.client(), tenant.client("w2")
    second.set("k", "old")
    await_value(first, "k", b"old")
    first.set("k", noise(2 * MIB))
    first.set("evictor", noise(2 * MIB))
    assert first.exists("evictor")
    assert first.get("k") is None
    assert second.get("k") == b"old"


def test_a_reader_sees_whole_values_in_order_and_no_gap_between_them(tenant):
    def write():
        client = tenant.client()
        for number in range(1, 200):
            client.set("k", bytes([number]) * 100_000)

    reader = tenant.client()
    reader.set("k", bytes(100_000))
    with ThreadPoolExecutor() as pool:
        writing, last = pool.submit(write), 0
        while not writing.done():
            assert reader.exists("k")
            value = reader.get("k")
            assert value == value[:1] * 100_000 and value[0] >= last
            last = value[0]
        writing.result()
    assert reader.get("k")[0] == 199


def test_a_set_over_quota_is_ok_drops_the_older_value_and_is_counted(cluster):
    tenant = Tenant(cluster, "--max-bytes", "3MiB")
    client = tenant.client()
    before = cluster.node("w1")["resp_dropped_sets"]
    for seed in (1, 2):  # the two do not fit side by side
        client.set("k", noise(2 * MIB, seed))
        assert client.get("k") == noise(2 * MIB, seed)
    await_value(tenant.client("w2"), "k", noise(2 * MIB, 2))
    assert client.exists("k") and client.info()["dropped_sets"] == 0
    assert client.set("k", noise(4 * MIB))
    assert client.get("k") is None
    assert client.info()["dropped_sets"] == 1
    assert Tenant(cluster).client().info()["dropped_sets"] == 0
    wait_for(lambda: cluster.node("w1")["resp_dropped_sets"] == before + 1, "the count")


def test_exists_keeps_a_value_for_the_get_that_follows(cluster):
    tenant = Tenant(cluster, "--max-bytes", "3MiB", "--max-pins", "1")
    asker, getter = tenant.client(), tenant.client()
    asker.set("k", noise(2 * MIB))
    assert asker.exists("k")
    asker.set("rival", noise(2 * MIB))
    assert getter.get("k") == noise(2 * MIB)
    getter.set("rival", noise(2 * MIB))
    assert getter.mget("k", "rival") == [None, noise(2 * MIB)]


def test_a_value_expires_on_every_worker(tenant):
    first, second = tenant.client(), tenant.client("w2")
    first.set("brief", "v", px=1)
    first.set("renewed", "v", px=1)
    first.set("renewed", "w")
    first.set("long", "v", ex=3600)
    await_value(second, "long", b"v")
    wait_for(lambda: second.get("brief") is None, "the expiry")
    assert first.mget("brief", "renewed", "long") == [None, b"w", b"v"]


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_may_be_written_whole_before_it_is_read(either_tenant, transaction):
    pipeline, expected = either_tenant.client().pipeline(transaction), []
    for number, size in enumerate([10] * 300 + [MIB] * 24):
        pipeline.set(number % 7, value := noise(size, number)).get(number % 7).exists("")
        expected += [True, value, 0]
    assert pipeline.execute() == expected


def test_blank_lines_get_no_reply_and_leave_a_transaction_open(tenant):
    connection = tenant.dial()
    connection.sendall(b"\r\nMULTI\r\n*0\r\nPING\r\n\r\nEXEC\r\nQUIT\r\n")
    assert rest_of(connection) == b"+OK\r\n+QUEUED\r\n*1\r\n+PONG\r\n+OK\r\n"


def test_a_transaction_with_a_bad_command_does_nothing(tenant):
    client = tenant.client()
    with pytest.raises(redis.ResponseError, match="unknown command 'INCRBY'"):
        client.pipeline().set("k", "v").incr("n").execute()
    connection = tenant.dial()
    connection.sendall(b"MULTI\nSET k v\nDISCARD\nEXEC\nMULTI\nEXEC\nQUIT\n")
    replies = b"+OK\r\n+QUEUED\r\n+OK\r\n-ERR EXEC without MULTI\r\n+OK\r\n*0\r\n+OK\r\n"
    assert rest_of(connection) == replies
    assert client.get("k") is None


def test_150_connections_work_at_once(tenant):
    async def round_trip(client, number):
        await client.set(number, noise(50_000, number))
        return await client.get(number) == noise(50_000, number)

    async def run():
        options = {"password": tenant.key, "max_connections": 150, "socket_timeout": 60}
        async with redis.asyncio.from_url(tenant.urls["w1"], **options) as client:
            return await asyncio.gather(*(round_trip(client, number) for number in range(150)))

    assert all(asyncio.run(run()))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("SET", "k", noise(MIB), "NX"), "no other option"),
        (("SET", "k", "new", "EX", "0"), "invalid expire time"),
        (("SET", "k", "new", "EX", "9" * 18), "invalid expire time"),
        (("SET", "k"), "wrong number of arguments"),
        (("SELECT", "1"), "only 0"),
        (("HELLO", "4"), "unsupported protocol"),
        ((b"A\r\n+OK",), "unknown command"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_command_names_its_fault_and_loses_nothing(cluster, command, message):
    url = cluster.node("w1")["resp_url"]
    client = redis.from_url(url, password=cluster.api_key, single_connection_client=True)
    client.set("k", "old")
    with pytest.raises(redis.ResponseError, match=message):
        client.execute_command(*command)
    assert client.get("k") == b"old"


def test_input_past_a_limit_or_outside_the_protocol_is_refused_at_once(tenant):
    for sent, message in [
        (b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$267386881\r\n", b"larger than 255 MiB"),
        (b"*2\r\n$3\r\nGET\r\n$65537\r\n", b"longer than 64 KiB"),
        (b"*1048577\r\n", b"1048576 arguments"),
        (b"x" * 70_000, b"longer than 64 KiB"),
        (b"*1\r\n$-1\r\n", b"invalid bulk length"),
        (b"*1\r\n$1\r\nPING\r\n", b"longer than its length"),
        (b"\x16\x03\x01", b"no TLS"),
    ]:
        connection = tenant.dial()
        connection.sendall(sent)
        assert message in rest_of(connection)
    anonymous = tenant.dial(log_in=False)
    anonymous.sendall(encode("AUTH", *[bytes(60_000)] * 3))
    assert rest_of(anonymous).startswith(b"-OOM")


def test_a_set_that_is_cut_off_leaves_the_older_value_and_frees_its_room(cluster):
    tenant = Tenant(cluster, "--max-writers", "1")
    client, connection = tenant.client(), tenant.dial()
    client.set("k", "old")
    connection.sendall(encode("SET", "k", noise(MIB))[:-1])
    connection.shutdown(socket.SHUT_WR)
    assert rest_of(connection) == b""
    assert client.get("k") == b"old"
    wait_for(lambda: client.set("other", "v") and client.get("other"), "room for a writer")


@pytest.mark.parametrize("verb", ["rotate", "rm"])
def test_a_revoked_key_loses_its_open_connections(tenant, verb):
    tenant.client().set("k", "v")
    idle, writing = tenant.dial(), tenant.dial()
    writing.sendall(encode("SET", "k", noise(20_000))[:100])
    result = tenant.cluster.report("tenant", verb, tenant.name)
    assert rest_of(idle) == rest_of(writing) == b""
    with pytest.raises(redis.AuthenticationError):
        tenant.client().get("k")
    if verb == "rotate":
        assert tenant.client(password=result["api_key"]).get("k") == b"v"


def test_a_purge_removes_even_pinned_values_and_keeps_connections(tenant):
    connection = tenant.dial()
    tenant.client().set("k", "v")
    assert tenant.client().exists("k")
    assert tenant.cluster.report("tenant", "purge", tenant.name)["unconfirmed"] == []
    connection.sendall(b"GET k\r\nset k 'a b'\r\n\r\nget k\r\nquit\r\n")
    assert rest_of(connection) == b"$-1\r\n+OK\r\n$3\r\na b\r\n+OK\r\n"


def test_redis_cli_works(either_tenant):
    def cli(*arguments, **options):
        return either_tenant.tool("redis-cli", *arguments, **options).stdout

    assert cli("-x", "set", "k", input=noise(MIB)) == b"OK\n"
    assert cli("-3", "get", "k") == noise(MIB) + b"\n"
    assert cli(input=b"del k\nexists k\nping\n") == b"1\n0\nPONG\n"
    bulk = b"".join(encode("SET", str(number), "v") for number in range(100))
    assert b"errors: 0, replies: 100" in cli("--pipe", input=bulk)


def test_redis_benchmark_works(either_tenant):
    arguments = ["-t", "ping,set,get", "-n", "400", "-c", "4", "-P", "4", "-d", "30000", "--csv"]
    done = either_tenant.tool("redis-benchmark", *arguments)
    assert len(done.stdout.splitlines()) == 5 and not done.stderr
    assert either_tenant.client().info()["keyspace_hits"] >= 400


def test_a_tls_listener_takes_no_plaintext(secure):
    tenant = Tenant(secure)
    assert tenant.urls["w1"].startswith("rediss://")
    connection = tenant.dial(log_in=False)
    connection.sendall(encode("AUTH", tenant.key))
    assert b"OK" not in rest_of(connection)


def test_tls_needs_the_host_that_a_node_was_added_with(rig, tmp_path):
    api, nats = (f"127.0.0.1:{port}" for port in free_ports(2))
    cluster = rig.init("--encryption=always", "--frontend", api, "--nats", nats)
    for name, flags in [("named", ["--advertise", "127.0.0.1"]), ("bare", [])]:
        assert "check host names" not in cluster.log()
        cluster.run("node", "add", name, "--output", tmp_path / f"{name}.join", *flags)
        rig.join(tmp_path / f"{name}.join", "--resp-listen", "127.0.0.1:0")
    assert "check host names" in cluster.log()
    tenant = Tenant(cluster)
    tenant.client("named").set("k", "v")
    with pytest.raises(redis.ConnectionError, match="mismatch"):
        tenant.client("bare").ping()
    await_value(tenant.client("bare", ssl_check_hostname=False), "k", b"v")


def test_values_outlive_a_restart_and_a_damaged_one_is_a_miss(up):
    cluster = up(workers=1)
    tenant = Tenant(cluster)
    folder = cluster.directory / "w1/blocks"
    sizes = {"kept": 1000, "damaged": MIB, "deleted": 2000, "replaced": 3000}
    for key, size in sizes.items():
        tenant.client().set(key, noise(size))
    wait_for(lambda: len(list(folder.glob("v1-*/*"))) == 4, "the files")
    tenant.client().delete("deleted")
    tenant.client().set("replaced", "new")
    cluster.stop()
    with max(folder.glob("v1-*/*"), key=os.path.getsize).open("r+b") as file:
        file.seek(MIB // 2)
        file.write(b"damage")
    assert cluster.start().node("w1")["resp_url"] == tenant.urls["w1"]
    client = tenant.client()
    assert client.exists("damaged") == 0
    assert client.mget(*sizes) in ([noise(1000), None, None, last] for last in (b"new", None))
    client.set("damaged", "healed")
    assert client.get("damaged") == b"healed"


def test_an_idle_connection_is_closed_only_if_it_has_no_key(early_callers):
    known, anonymous = early_callers
    assert anonymous.recv(1) == b""
    known.sendall(b"PING\r\n")
    assert known.recv(7) == b"+PONG\r\n"


def test_a_reader_that_stalls_on_most_of_ram_gives_way_to_another_tenant(up):
    cluster = up(workers=1, ram_budget="32MiB", disk_budget=0)
    loud, quiet = Tenant(cluster), Tenant(cluster).client()
    loud.client().set("large", bytes(31 * MIB))
    stalled = loud.dial()
    stalled.sendall(encode("GET", "large"))
    assert stalled.recv(1) == b"$"
    value = bytes(4 * MIB)
    wait_for(lambda: quiet.set("k", value) and quiet.get("k") == value, "room")
    assert len(rest_of(stalled)) < 31 * MIB and "kept another tenant" in cluster.log()
