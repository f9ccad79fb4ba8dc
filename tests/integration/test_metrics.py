"""Metrics and logs, read by a real Prometheus and promtool."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import redis
from cluster import DIRECT, ROOT, wait_for
from rig import COMMAND, free_ports, refusal
from tiny_model import write_model

TOOLS = ROOT / ".deps/prometheus/usr/bin"
SHIPPED = ROOT / "deploy/monitoring"
KEY = "a-key-only-for-metrics"
HOSTILE = 'a"} 1 # \\n{é=<b>'
MIB = 1 << 20


def promtool(*arguments, **options):
    done = subprocess.run([TOOLS / "promtool", *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Scrape:
    """scrape("name", label=value) is the sum of the series that match."""

    def __init__(self, cluster, key=None, url=None):
        headers = {"Authorization": f"Bearer {key or cluster.exports['KVYARD_ADMIN_KEY']}"}
        request = urllib.request.Request(url or cluster.url + "/metrics", headers=headers)
        with cluster.open(request) as reply:
            self.text = reply.read().decode()
        self.series = [
            (name, {k: json.loads(v) for k, v in re.findall(r'(\w+)=("(?:\\.|[^"])*")', labels)}, n)
            for name, labels, n in re.findall(r"^kvyard_(\w+)(.*) (\S+)$", self.text, re.M)
        ]

    def __call__(self, name, **labels):
        return sum(float(n) for at, has, n in self.series if at == name and has | labels == has)


def events(cluster, request_id):
    log = re.sub(r"kvyard is ready.*\n.*\n", "", cluster.log())  # that is up's stdout
    lines = [json.loads(line) for line in log.split("\n")[:-1]]
    return {line["process"]: line for line in lines if line.get("request_id") == request_id}


def post(cluster, body, request_id):
    headers = {"Authorization": f"Bearer {cluster.api_key}", "X-Request-Id": request_id}
    url = cluster.url + "/v1/completions"
    return cluster.open(urllib.request.Request(url, json.dumps(body).encode(), headers))


@pytest.fixture(scope="module")
def cluster(up_for_module, tmp_path_factory):
    gates = tmp_path_factory.mktemp("gates")
    cluster = up_for_module(ram_budget="8MiB", metrics_key=KEY, log_format=" JSON ")
    (gates / "weights").write_text("weights")
    scripted = ["--exec", COMMAND, "--env", f"GATES={gates}"]
    cluster.run("model", "add", "other", gates / "weights", *scripted)
    return cluster


def add_tenant(cluster, name, *flags):
    return cluster.report("tenant", "add", name, *flags)["api_key"]


def block(cluster, key, verb, node, tokens, *more):
    where = ["--url", cluster.node(node)["local_url"], "--tokens", tokens]
    return cluster.report("block", verb, *where, *more, key=key, check=False)["status"]


def test_metrics_take_the_admin_key_or_the_metrics_key_which_opens_nothing_else(cluster):
    assert Scrape(cluster, KEY)("node_state", state="ready") == 2
    assert refusal(cluster.get, "/metrics")[0] == 401
    assert refusal(cluster.get, "/metrics", cluster.api_key)[0] == 401
    assert refusal(cluster.get, "/admin/v1/status", KEY)[0] == 401
    assert refusal(cluster.get, "/v1/models", KEY)[0] == 401
    alone = Scrape(cluster, url=cluster.url + "/metrics?workers=false")
    assert alone("build_info") == 1 and Scrape(cluster)("build_info") == 3


def test_hits_and_misses_have_their_tenant_tier_and_reason(cluster):
    key = add_tenant(cluster, HOSTILE)
    assert block(cluster, key, "put", "w1", "1,2") == "OK"
    assert block(cluster, key, "get", "w1", "1,2") == "HIT"
    assert block(cluster, key, "lookup", "w1", "3") == "MISS_ABSENT"
    assert block(cluster, key, "lookup", "w1", "1,2", "--id", "dtype=x") == "MISS_INCOMPATIBLE"
    wait_for(lambda: block(cluster, key, "lookup", "w2", "1,2") == "HIT", "the pull")

    scrape = Scrape(cluster)
    w1 = {"tenant": HOSTILE, "node": "w1"}
    assert scrape("block_hits_total", **w1) == scrape("block_hits_total", tier="ram", **w1) == 1
    assert scrape("block_hits_total", tenant=HOSTILE, node="w2", tier="peer") == 1
    assert scrape("block_misses_total", reason="absent", **w1) == 1
    assert scrape("block_misses_total", reason="incompatible", **w1) == 1
    assert scrape("block_puts_total", result="ok", **w1) == 1
    for direction in ("read", "written", "lent"):
        assert scrape(f"block_{direction}_bytes_total", **w1) == 18
    assert scrape("tenant_bytes", **w1) == 4096
    promtool("check", "metrics", input=scrape.text.encode())

    cluster.run("tenant", "rm", HOSTILE)
    assert not any(has.get("tenant") == HOSTILE for _, has, _ in Scrape(cluster).series)


def test_evictions_disk_hits_and_quarantines_are_counted(cluster, tmp_path):
    key = add_tenant(cluster, "spiller")
    (tmp_path / "block").write_bytes(os.urandom(7 * MIB))
    for tokens in "123":
        block(cluster, key, "put", "w2", tokens, "--durable", "--file", tmp_path / "block")
    assert block(cluster, key, "lookup", "w2", "1") == "HIT"
    for path in (cluster.directory / "w2/blocks").rglob("*"):
        if path.is_file() and path.stat().st_size > 7 * MIB:
            os.truncate(path, MIB)
    assert block(cluster, key, "get", "w2", "1", "--file", tmp_path / "out") == "MISS_QUARANTINED"

    scrape = Scrape(cluster)
    assert scrape("block_hits_total", tenant="spiller", tier="disk") == 2
    assert scrape("block_misses_total", tenant="spiller", reason="quarantined") == 1
    assert scrape("quarantines_total", node="w2") == 1
    assert scrape("evictions_total", node="w2", tier="ram", cause="space") >= 2
    assert scrape("store_bytes", node="w2", tier="disk") > 14 * MIB
    assert scrape("store_budget_bytes", node="w2", tier="ram") == 8 * MIB


def test_redis_hits_misses_and_dropped_sets_are_counted(cluster):
    key = add_tenant(cluster, "lmcache", "--max-bytes", "1MiB")
    with redis.from_url(cluster.node("w1")["resp_url"], password=key, socket_timeout=60) as client:
        client.set("big", bytes(2 * MIB))
        client.set("old", bytes(600_000))
        client.set("new", bytes(600_000))
        assert client.exists("new") and client.get("new") and not client.get("big")
    scrape = Scrape(cluster)
    mine = {"tenant": "lmcache", "protocol": "resp"}
    assert scrape("block_hits_total", **mine) == scrape("block_misses_total", **mine) == 1
    assert scrape("block_puts_total", result="ok", **mine) == 2
    assert scrape("block_puts_total", result="quota_exceeded", **mine) == 1
    assert scrape("block_read_bytes_total", tenant="lmcache") == 600_000
    assert scrape("evictions_total", node="w1", cause="quota") == 1
    assert scrape("tenant_quota_bytes", tenant="lmcache") == MIB


def test_tokens_saved_and_first_tokens_count_with_or_without_usage(cluster, needs_engine, tmp_path):
    cluster.run("model", "add", "tiny", write_model(tmp_path / "tiny.gguf"), "--threads", "1")
    body = {"model": "tiny", "prompt": "a secret prompt " * 10, "max_tokens": 4}
    with cluster.post("/v1/completions", body, node="w1") as reply:
        prompt = json.load(reply)["usage"]["prompt_tokens"]
    with cluster.post("/v1/completions", body | {"stream": True}, node="w1") as reply:
        assert b"usage" not in reply.read()
    scrape = Scrape(cluster)
    assert scrape("prompt_tokens_total", tenant="default", model="tiny") == 2 * prompt
    assert scrape("cached_tokens_total", tenant="default", model="tiny") == prompt - 1
    assert scrape("time_to_first_token_seconds_count", model="tiny") == 2
    first = scrape("time_to_first_token_seconds_sum", model="tiny")
    assert 0 < first < scrape("request_duration_seconds_sum", model="tiny")
    assert scrape("staging_bytes_total") >= (tmp_path / "tiny.gguf").stat().st_size
    assert 0 < scrape("load_elapsed_seconds", model="tiny") < 300
    assert 300 <= scrape("load_budget_seconds", model="tiny") < 301
    assert scrape("load_budget_used_ratio_count", node="w1") >= 1
    assert "secret prompt" not in cluster.log()


def test_requests_count_by_status_and_only_known_names_become_labels(cluster):
    usage = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 64}}
    post(cluster, {"model": "OTHER", "usage": usage}, "usage").read()
    with post(cluster, {"model": "other", "stream": True}, "leaver") as reply:
        reply.readline()
    assert refusal(cluster.post, "/v1/completions", {"model": "made-up"})[0] == 404
    assert refusal(cluster.post, "/v1/completions", {"model": "other"}, "bad-key")[0] == 401
    wait_for(lambda: Scrape(cluster)("requests_total", model="other", code="499"), "the hang-up")
    scrape = Scrape(cluster)
    assert scrape("cached_tokens_total", model="other") == 64
    assert scrape("prompt_tokens_total", model="other") == 100
    assert scrape("time_to_first_token_seconds_count", model="other") == 1
    assert scrape("requests_total", code="404") == scrape("requests_total", code="401") == 1
    assert "made-up" not in scrape.text and "bad-key" not in scrape.text + cluster.log()


@pytest.mark.parametrize("given", ["trace-7.a", 'two words"', "x" * 65])
def test_a_request_id_follows_the_request_to_its_worker(cluster, given):
    with post(cluster, {"model": "other"}, given) as reply:
        used, node = reply.headers["X-Request-Id"], reply.headers["X-Kvyard-Node"]
    assert used == given if given == "trace-7.a" else re.fullmatch("req-[0-9a-f]{16}", used)
    wait_for(lambda: events(cluster, used).keys() == {"frontend", node}, "both lines")
    found = events(cluster, used)
    assert (found["frontend"]["tenant"], found["frontend"]["node"]) == ("default", node)
    assert (found[node]["model"], found[node]["status"]) == ("other", 200)


def test_a_scrape_leaves_out_a_worker_that_stands_still(cluster):
    pid = cluster.node("w2")["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: Scrape(cluster)("node_state", node="w2", state="offline"), "its silence")
        scrape = Scrape(cluster)
        assert (scrape("build_info", node="w1"), scrape("build_info", node="w2")) == (1, 0)
    finally:
        os.kill(pid, signal.SIGCONT)
    wait_for(lambda: Scrape(cluster)("build_info", node="w2"), "its return")


def shipped_queries():
    panels = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def test_prometheus_scrapes_with_the_shipped_files_and_answers_each_panel(cluster, tmp_path):
    key = add_tenant(cluster, HOSTILE)
    block(cluster, key, "put", "w1", "1"), block(cluster, key, "get", "w1", "1")
    block(cluster, key, "get", "w1", "2")
    wait_for(lambda: block(cluster, key, "lookup", "w2", "1") == "HIT", "the pull")
    usage = {"usage": {"prompt_tokens": 2, "cached_tokens": 1}}
    for fields in (usage, {"stream": True, "events": 1}):
        post(cluster, {"model": "other"} | fields, "panel").read()

    config = (SHIPPED / "prometheus.yml").read_text().replace("15s", "1s")
    config = config.replace("frontend.example.com:8080", cluster.url.removeprefix("http://"))
    (tmp_path / "prometheus.yml").write_text(config.replace("scheme: https", "scheme: http"))
    (tmp_path / "key").write_text(KEY + "\n")
    shutil.copy(SHIPPED / "alerts.yml", tmp_path)
    shutil.copy(cluster.directory / "ca.pem", tmp_path)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(text):
        try:
            with DIRECT.open(f"http://{address}/api/v1/query?{urlencode({'query': text})}") as got:
                return json.load(got)["data"]["result"]
        except OSError as error:
            assert getattr(error, "code", 503) == 503, text

    command = [TOOLS / "prometheus", *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_for(lambda: query("sum_over_time(up[5m]) >= 2"), "two scrapes", 90)
            assert HOSTILE in [each["metric"]["tenant"] for each in query("kvyard_tenant_bytes")]
            for text in shipped_queries():
                text = re.sub(r"\$\w+", ".*", text.replace("$__rate_interval", "5m"))
                wait_for(lambda text=text: query(text), text)
        finally:
            server.terminate()


def test_the_rules_are_valid_and_each_fires_for_its_cause_alone():
    promtool("check", "rules", SHIPPED / "alerts.yml")
    cases = ROOT / "tests/integration/alerts_test.yml"
    promtool("test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (SHIPPED / "alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r'alertname="(\w+)"', cases.read_text()))


def test_the_manual_lists_every_metric_and_the_shipped_files_name_no_other(build):
    table = subprocess.check_output([build / "tests/support/list-metrics"], text=True)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert table in manual, "paste what build-test/tests/support/list-metrics prints"
    known = set(re.findall(r"kvyard_\w+", table))
    known |= {f"{name}_bucket" for name in re.findall(r"(kvyard_\w+)`[^`]*histogram", table)}
    for text in (manual, *(path.read_text() for path in SHIPPED.iterdir())):
        assert set(re.findall(r"kvyard_\w+", text)) <= known


def test_failed_loads_are_counted_and_a_text_log_quotes_names(rig):
    cluster = rig.start(shifted=True, load_wait="10m")
    rig.add('m "x" y=1')
    rig.gate("closed")
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(refusal, rig.ask, 'm "x" y=1')
        wait_for(lambda: Scrape(cluster)("replicas", phase="loading"), "the load")
        rig.shift("w1", 301)
        status, _, headers = refused.result()
    scrape = Scrape(cluster)
    assert scrape("load_timeouts_total") == scrape("replica_failures_total", phase="loading") == 1
    assert scrape("requests_total", code="503") == 1 and status == 503
    fields = f'request_id={headers["X-Request-Id"]} status=503 tenant=default model="m \\"x\\" y=1"'
    assert f"Z warn frontend: request ended {fields} duration_ms=" in cluster.log()


def test_an_engine_restart_and_a_reply_that_breaks_off_are_counted(rig):
    cluster = rig.start(log_format="json")
    rig.add()
    os.kill(rig.ask()["pid"], signal.SIGKILL)
    wait_for(lambda: Scrape(cluster)("engine_restarts_total") == 1, "the restart")
    with post(cluster, {"model": "m", "stream": True}, "broken") as reply:
        reply.readline()
        rig.kill("w1")
        assert b"did not finish" in reply.read()
    assert Scrape(cluster)("requests_total", model="m", code="502") == 1
    assert events(cluster, "broken")["frontend"]["level"] == "warn"


def test_a_worker_serves_its_own_metrics_over_tls_with_the_frontend_gone(rig):
    cluster = rig.start(encryption="always", metrics_key=KEY, metrics_listen="127.0.0.1:0")
    url = re.search(r"serving metrics at (https://\S+)", cluster.log())[1]
    rig.kill("frontend")
    scrape = Scrape(cluster, KEY, url)
    assert scrape("store_budget_bytes", node="w1", tier="ram") == 1 << 30
    promtool("check", "metrics", input=scrape.text.encode())
    for key in (cluster.api_key, cluster.exports["KVYARD_ADMIN_KEY"], " "):
        assert refusal(Scrape, cluster, key, url)[0] == 401
    with pytest.raises(OSError) as untrusted:
        DIRECT.open(url)
    assert isinstance(untrusted.value.reason, ssl.SSLCertVerificationError)

    join = ["worker", "--join", cluster.directory / "w1.join"]
    rig.kill("w1")
    for flags, cause in (
        (["--metrics-listen", "127.0.0.1:0"], "needs --metrics-key"),
        (["--metrics-key", "short"], "16 to 255"),
        (["--log-format", "yaml"], "text or json, not 'yaml'"),
    ):
        assert cause in cluster.run(*join, *flags, check=False).stderr


def test_a_log_that_nobody_reads_stops_nothing(rig):
    cluster = rig.start(log_level="warn")
    assert not re.search(r" info (?!frontend: admin call )", cluster.log())
    rig.kill("frontend")
    join = ["frontend", "--join", cluster.directory / "frontend.join", "--log-level", "info"]
    frontend = rig.spawn(cluster.program, *join, stderr=subprocess.PIPE, pipesize=4096)
    wait_for(lambda: cluster.run("node", "ls", check=False).returncode == 0, "the frontend", 90)
    for _ in range(100):
        assert refusal(rig.ask, "absent")[0] == 404
    assert Scrape(cluster)("log_dropped_lines_total") > 0
    frontend.stderr.close()
