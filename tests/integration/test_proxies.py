"""What browsers, proxies and clients expect of the API, and the names that a model goes by."""

import json
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from cluster import ROOT, wait_for
from rig import COMMAND, free_ports, refusal

STREAM = {"model": "m", "stream": True, "events": 1}


def send(cluster, method, path, headers, body=None, base=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request((base or cluster.url) + path, data, headers, method=method)
    try:
        return cluster.open(request)
    except urllib.error.HTTPError as error:
        return error


def test_a_key_may_come_as_x_api_key_and_head_is_get_without_a_body(rig):
    cluster = rig.start()
    rig.add()
    key = {"x-api-key": f" {cluster.api_key} "}
    assert send(cluster, "POST", "/v1/completions", key, {"model": "m"}).status == 200
    assert send(cluster, "GET", "/v1/models", {"X-Api-Key": "wrong"}).status == 401
    for path in ("/v1/models", "/healthz", "/readyz"):
        with send(cluster, "HEAD", path, key) as reply:
            assert (reply.status, reply.read()) == (200, b"")
    assert send(cluster, "HEAD", "/v1/completions", key).status == 405


def test_only_the_listed_origins_may_call_from_a_browser(rig):
    cluster = rig.start(cors_origins=" HTTPS://App.Example:443/ , http://localhost:3000")
    wanted = {"Access-Control-Request-Headers": "authorization,x-stainless-os"}
    allowed, other = {"Origin": "https://app.example"}, {"Origin": "https://app.example.org"}
    reply = send(cluster, "OPTIONS", "/v1/chat/completions", allowed | wanted)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, allowed["Origin"])
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert send(cluster, "GET", "/v1/models", allowed).headers["Access-Control-Allow-Origin"]
    for path, origin in (("/v1/models", other), ("/admin/v1/models", allowed)):
        assert not send(cluster, "OPTIONS", path, origin).headers["Access-Control-Allow-Origin"]

    rig.kill("frontend")
    join = cluster.directory / "frontend.join"
    bad = cluster.run("frontend", "--join", join, "--cors-origins", "app.example", check=False)
    assert "'app.example' is not an origin" in bad.stderr


def test_a_waiting_stream_is_kept_alive_and_a_quick_failure_keeps_its_status(rig):
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    rig.add("broken", "--exec", COMMAND, "--env", f"GATES={rig.own_gates('broken', 'broken')}")
    late = rig.own_gates("late", "closed")
    rig.add("late", "--exec", COMMAND, "--env", f"GATES={late}")
    assert refusal(cluster.post, "/v1/completions", STREAM | {"model": "broken"})[0] == 503

    rig.gate("closed")
    bodies = STREAM, STREAM | {"model": "late"}
    with ThreadPoolExecutor() as pool:
        agent = pool.submit(cluster.post, "/v1/responses", bodies[1] | {"input": "Hi"})
        served, refused = pool.map(lambda body: cluster.post("/v1/completions", body), bodies)
    with served, refused, agent.result() as response:
        assert served.readline() == refused.readline() == b": keep-alive\n"
        (late / "full").write_text("429")
        (late / "closed").unlink()
        rig.gate("closed", False)
        assert b'data: {"n": 0' in served.read()
        assert b'data: {"error":{"message":"no slot is free"' in refused.read()
        last = json.loads(response.read().split(b"event: response.failed\ndata: ")[1])
        assert last["response"]["error"]["code"] == "rate_limit_exceeded"
    wait_for(lambda: "status=429 tenant=default model=late" in cluster.log(), "the true status")


def test_a_stream_passes_a_default_nginx_as_it_comes(rig):
    nginx = ROOT / ".deps/nginx/usr/sbin/nginx"
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    (port,), here = free_ports(1), rig.directory
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {here};" for kind in kinds)
    server = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {cluster.url}; }} }}"
    (here / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {here}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {paths} {server} }}"
    )
    rig.spawn(nginx, "-e", "stderr", "-c", here / "nginx.conf", stdin=subprocess.DEVNULL)
    wait_for((here / "nginx.pid").exists, "nginx")
    rig.gate("open-ended")
    key = {"X-Api-Key": cluster.api_key}
    with send(cluster, "POST", "/v1/completions", key, STREAM, f"http://127.0.0.1:{port}") as reply:
        assert reply.readline().startswith(b'data: {"n": 0')
        rig.gate("open-ended", False)


def test_an_engine_gets_the_registered_name_whatever_the_client_called_it(rig):
    cluster = rig.start()
    flags = "--exec", COMMAND, "--alias", "gpt-4o", "--alias", " Größe ", "--alias", "GPT-4O"
    assert rig.add('My "Model"', *flags)["aliases"] == ["gpt-4o", "Größe"]
    for name in ('my "model"', "GPT-4o ", "größe"):
        seen = rig.ask(name, metadata={"model": name}, prompt='"model": "x"')["body"]
        assert seen == {
            "model": 'My "Model"',
            "metadata": {"model": name},
            "prompt": '"model": "x"',
        }
    listed = cluster.get("/v1/models", cluster.api_key)["data"]
    assert [model["id"] for model in listed] == ['My "Model"', "gpt-4o", "Größe"]

    for clash in (["gpt-4o"], ["other", "--alias", "größe"], ["other", "--alias", 'my "model"']):
        added = cluster.run("model", "add", clash[0], rig.checkpoint(), *clash[1:], check=False)
        assert "already a name of model" in added.stderr
    cluster.run("model", "set", 'My "Model"', "--alias", "")
    assert refusal(rig.ask, "gpt-4o")[0] == 404
    assert len(rig.starts()) == 1


def test_the_model_list_has_the_context_length(rig):
    cluster = rig.start()
    rig.add("m", "--context", "1234")
    model = cluster.get("/v1/models/M", cluster.api_key)
    assert (model["id"], model["context_length"], model["max_model_len"]) == ("m", 1234, 1234)
