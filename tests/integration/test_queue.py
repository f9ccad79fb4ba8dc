"""Requests wait on the frontend for room on a replica, and tenants take turns."""

import json
import re
import socket
import urllib.request
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cluster import wait_for
from rig import COMMAND, refusal

VLLM = f"{COMMAND} /opt/bin/vllm serve {{path}}"


class Clients:
    """Requests that are sent at once, with no thread each, and read later."""

    def __init__(self, rig):
        self.rig = rig
        self.sockets = []

    def tenant(self, name, *flags):
        return self.rig.cluster.report("tenant", "add", name, *flags)["api_key"]

    def send(self, key, url=None, **fields):
        body = json.dumps({"model": "m"} | fields).encode()
        self.sockets.append(connect(url or self.rig.cluster.url, key, len(body)))
        self.sockets[-1].sendall(body)

    def gauge(self, name):
        cluster = self.rig.cluster
        headers = {"Authorization": f"Bearer {cluster.exports['KVYARD_ADMIN_KEY']}"}
        request = urllib.request.Request(f"{cluster.url}/metrics", headers=headers)
        found = re.search(rf"^kvyard_{name}\S* (\d+)", cluster.open(request).read().decode(), re.M)
        return int(found[1]) if found else 0

    def await_waiting(self, count):
        wait_for(lambda: self.gauge("requests_waiting") == count, f"{count} requests to wait")

    def order(self):
        path = self.rig.gates / "order"
        return path.read_text().split() if path.exists() else []

    def await_started(self, count):
        wait_for(lambda: len(self.order()) == count, f"{count} requests to reach an engine")

    def block(self, key):
        """Takes a slot until the gate `busy` opens."""
        self.rig.gate("busy")
        started = len(self.order())
        self.send(key, note="blocker", hold="busy")
        self.await_started(started + 1)

    def finish(self):
        self.rig.gate("busy", False)
        replies = [reply_of(each) for each in self.sockets]
        assert {reply.status for reply in replies} == {200}
        return replies


def connect(url, key, length):
    """A connection on which the head of a request has been sent."""
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port), 120)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {key}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return connection


def reply_of(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply


def has_unread_bytes(url):
    port = f":{urlsplit(url).port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [row[4] for row in rows if port in (row[1][-5:], row[2][-5:])]
    return any(queue != "00000000:00000000" for queue in queues)


def spending(prompt, cached=0, completion=0):
    details = {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"prompt_tokens": prompt, "completion_tokens": completion} | details


@pytest.fixture
def clients(rig):
    made = Clients(rig)
    yield made
    for each in made.sockets:
        each.close()


def serve(rig, *flags, command=COMMAND, **settings):
    rig.start(**settings)
    rig.add("m", "--exec", command, "--stateless", *flags)
    rig.ask()


def test_a_quiet_tenant_goes_next_and_flex_yields_to_its_own_tenant(rig, clients):
    serve(rig, "--slots", "1")
    loud, quiet = clients.tenant("loud"), clients.tenant("quiet")
    clients.block(loud)
    for _ in range(3):
        clients.send(loud, note="flex", service_tier="flex", usage=spending(500))
    for _ in range(12):
        clients.send(loud, note="loud", usage=spending(500))
    clients.await_waiting(15)
    clients.send(quiet, note="quiet", service_tier="flex")
    clients.await_waiting(16)
    clients.finish()
    assert clients.order()[1:] == ["quiet", *["loud"] * 9, "flex", *["loud"] * 3, "flex", "flex"]


def test_turns_follow_weights_and_computed_tokens(rig, clients):
    serve(rig, "--slots", "1")
    tenants = {
        "heavy": (clients.tenant("heavy", "--weight", "3"), spending(4000, 0, 2000)),
        "plain": (clients.tenant("plain"), spending(4000, 0, 2000)),
        "cached": (clients.tenant("cached"), spending(90000, 89000, 2000)),
    }
    clients.block(rig.cluster.api_key)
    for name, (key, usage) in tenants.items():
        for _ in range(20):
            clients.send(key, note=name, usage=usage)
    clients.await_waiting(60)
    clients.finish()
    first = clients.order()[1:31]
    assert [first.count(name) for name in tenants] == [15, 5, 10]


def test_tenants_on_different_frontends_share_by_weight(rig, clients):
    serve(rig, "--slots", "1")
    heavy, plain = clients.tenant("heavy", "--weight", "3"), clients.tenant("plain")
    second = rig.second_frontend()
    clients.block(plain)
    for _ in range(40):
        clients.send(plain, note="plain", silence=0.05, usage=spending(3000))
        clients.send(heavy, second, note="heavy", silence=0.05, usage=spending(3000))
    wait_for(lambda: rig.replicas()[0]["requests"] >= 5, "two standbys of each tenant")
    clients.finish()
    assert 25 <= clients.order()[1:41].count("heavy") <= 32


def test_a_backlog_adds_a_replica_which_takes_its_share(rig, clients):
    serve(rig, "--slots", "1", "--max-replicas", "2", workers=2)
    [first] = rig.nodes_of()
    clients.block(rig.cluster.api_key)
    for _ in range(5):
        clients.send(rig.cluster.api_key, note="backlog")
    clients.await_started(6)
    nodes = [reply.headers["X-Kvyard-Node"] for reply in clients.finish()]
    assert nodes[0] == first
    assert first not in nodes[1:]


def test_a_wait_has_a_deadline_and_a_client_that_leaves_gives_up_its_place(rig, clients):
    serve(rig, "--slots", "1", shifted=True, load_wait="5s")
    clients.block(rig.cluster.api_key)
    clients.send(rig.cluster.api_key, note="left")
    clients.await_waiting(1)
    clients.sockets.pop().close()
    clients.await_waiting(0)
    clients.send(rig.cluster.api_key, note="late")
    clients.await_waiting(1)
    rig.shift("frontend", 31 * 60)
    with clients.sockets.pop() as late:
        reply = reply_of(late)
        error = json.load(reply)["error"]
    assert (reply.status, reply.headers["Retry-After"], error["code"]) == (503, "5", "overloaded")
    assert "within 30m (KVYARD_QUEUE_TIMEOUT)" in error["message"]
    clients.finish()
    assert clients.order() == ["blocker"]


def test_the_deadline_also_holds_in_a_workers_queue(rig, clients):
    serve(rig, "--slots", "1")
    second = rig.second_frontend("--queue-timeout", "1s")
    clients.block(rig.cluster.api_key)
    clients.send(rig.cluster.api_key, second, note="late")
    with clients.sockets.pop() as late:
        assert "within 1s" in json.load(reply_of(late))["error"]["message"]
    clients.finish()


def test_a_client_that_does_not_read_holds_no_slot(rig, clients):
    serve(rig, "--slots", "1")
    clients.send(rig.cluster.api_key, note="unread", stream=True, padding=100_000)
    clients.await_started(1)
    assert rig.ask(key=clients.tenant("quiet"))["node"] == "w1"


def test_vllm_is_given_a_few_more_requests_than_it_runs(rig, clients):
    def report(running, waiting):
        lines = [
            "# HELP vllm:num_requests_waiting Number of requests waiting to be processed.",
            'vllm:num_requests_waiting_by_reason{reason="capacity"} 99.0',
            *(
                f'vllm:num_requests_running{{engine="{n}",model_name="a}} 7"}} {running / 2}'
                for n in "01"
            ),
            f'vllm:num_requests_waiting{{engine="0"}} {waiting:.1f}',
        ]
        (rig.gates / "draft.metrics").write_text("\n".join(lines) + "\n")
        (rig.gates / "draft.metrics").rename(rig.gates / "metrics")

    report(20, 1)
    serve(rig, "--slots", "4", command=VLLM)
    rig.gate("busy")
    for _ in range(60):
        clients.send(rig.cluster.api_key, note="batch", hold="busy")
    clients.await_started(25)
    clients.await_waiting(35)
    report(24, 0)
    clients.await_started(60)
    clients.finish()


def test_the_tenant_with_the_most_bytes_is_the_one_refused(rig, clients):
    serve(rig)
    loud, quiet = clients.tenant("loud"), clients.tenant("quiet")
    rig.gate("busy")
    with ExitStack() as stack:
        uploads = [stack.enter_context(connect(rig.cluster.url, loud, 32 << 20)) for _ in range(32)]
        for upload in uploads:
            upload.sendall(bytes((32 << 20) - 1))
        clients.send(quiet, note="quiet", hold="busy", prompt="x" * 8000)
        clients.await_started(1)
        wait_for(lambda: not has_unread_bytes(rig.cluster.url), "the uploads to be read")
        for upload in uploads:
            upload.sendall(b" ")
        errors = [json.load(reply_of(upload))["error"] for upload in uploads]
    [refused] = [error for error in errors if error["code"] != "invalid_json"]
    assert refused["code"] == "overloaded"
    assert "this tenant has the most" in refused["message"]
    clients.finish()


def test_a_pinned_request_does_not_evict_what_another_tenant_uses(rig, clients):
    rig.start(model_memory="10GiB")
    for name in ("used", "wanted"):
        rig.add(name, "--exec", COMMAND, "--stateless", "--memory", "6GiB")
    user, other = clients.tenant("user"), clients.tenant("other")
    pid = rig.ask("used", key=user)["pid"]
    status, error, _ = refusal(rig.ask, "wanted", key=other, node="w1")
    assert (status, error["code"]) == (503, "unavailable")
    assert rig.ask("used", key=user)["pid"] == pid
    assert rig.ask("wanted", key=user, node="w1")["node"] == "w1"
