"""Engines that are any server command, or a server that someone else runs."""

import hashlib
import http.client
import json
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from cluster import DIRECT, ROOT, Cluster, wait_for
from rig import COMMAND, ENGINE, free_ports, is_running, refusal
from tiny_model import write_model


def test_the_real_llama_server_answers_through_the_cluster(up, tmp_path):
    server = shutil.which("llama-server", path=f"{ROOT}/.deps/llama/bin:{os.environ['PATH']}")
    if not server:
        pytest.skip("llama-server is not installed")
    cluster = up(workers=1)
    command = f"{shlex.quote(server)} -m {{path}} --port {{port}} --alias {{name}} -t 1 -c 512"
    cluster.run("model", "add", "tiny", write_model(tmp_path / "a b.gguf"), "--exec", command)
    client = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key=cluster.api_key, max_retries=0)
    request = {"model": "tiny", "max_tokens": 12, "temperature": 0}
    request["messages"] = [{"role": "user", "content": "hello"}]
    whole = client.chat.completions.create(**request).choices[0].message.content
    chunks = client.chat.completions.create(**request, stream=True)
    assert whole and "".join(c.choices[0].delta.content or "" for c in chunks) == whole
    for path in ("/slots/0", "/props", "/lora-adapters", "/v1/completions/../../props"):
        assert refusal(cluster.post, path, {"model": "tiny"})[0] == 404
    assert "listening" in cluster.run("model", "logs", "tiny").stdout


@pytest.fixture
def video(rig):
    rig.start()
    rig.add("m", "--exec", COMMAND, "--stateless", "--allow-path", "/v1/videos")
    return rig


def test_a_multipart_upload_arrives_whole(video):
    form = b'--x\r\nContent-Disposition: form-data; name="clip"; filename="model"\r\n\r\n'
    form += os.urandom(20 << 20)
    form += b'\r\n--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--x--\r\n'
    kind = 'multipart/form-data; boundary="x"'
    headers = {"Authorization": f"Bearer {video.cluster.api_key}", "Content-Type": kind}
    with DIRECT.open(urllib.request.Request(f"{video.cluster.url}/v1/videos", form, headers)) as r:
        seen = json.load(r)
    assert (seen["path"], seen["type"]) == ("/v1/videos", kind)
    assert seen["sha256"] == hashlib.sha256(form).hexdigest()


def test_the_openai_client_uploads_audio(video):
    cluster = video.cluster
    client = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key=cluster.api_key, max_retries=0)
    seen = client.audio.transcriptions.create(model="m", file=("a.wav", b"RIFF"))
    assert seen.path == "/v1/audio/transcriptions"


def test_a_large_binary_reply_follows_a_silence_longer_than_any_timeout_on_the_way(video):
    with video.cluster.post("/v1/videos", {"model": "m", "silence": 17, "binary": 80}) as reply:
        assert reply.headers["Content-Type"] == "video/mp4"
        for piece in range(80):
            assert reply.read(1 << 20) == bytes([piece]) * (1 << 20)
        assert reply.read() == b""


def test_an_engines_headers_are_read_in_any_case_after_an_interim_reply_and_are_bounded(video):
    interim = "HTTP/1.1 103 Early Hints\r\nRetry-After: 1\r\n\r\n"
    head = "HTTP/1.1 400 No\r\nRetry-After-Ms: 2\r\nretry-AFTER:  9 \r\nContent-Length: 12\r\n"
    status, _, headers = refusal(video.ask, raw=interim + head + '\r\n{"error": 1}')
    assert (status, headers["Retry-After"]) == (400, "9")
    status, error, _ = refusal(video.ask, raw=head + f"X: {'x' * 1000}\r\n" * 270)
    assert status == 503 and "headers are over 256 KiB" in error["message"]


def test_a_binary_reply_that_breaks_off_does_not_look_whole(video):
    with video.cluster.post("/v1/videos", {"model": "m", "binary": 4000}) as reply:
        video.kill("w1")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_words_and_environment_follow_the_nodes_labels(rig, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    cluster = rig.start(workers=2)
    rig.reconfigure("w2", "--labels", " GPU = Orin ")
    name = "a b; $(x) {port}"
    flags = ["--exec", COMMAND + """ 'x y' "{name}" {"k":1}""", "--env", "A=1", "--env", "B=x=y"]
    flags += ["--exec-on", f"gpu=orin:{COMMAND} --small", "--env-on", "gpu=orin,node=w2:A=2"]
    cluster.run("model", "add", name, rig.checkpoint(content=b"weights"), *flags)
    big, small = rig.ask(name, node="w1"), rig.ask(name, node="w2")
    assert big["argv"][4:] == ["x y", name, "{k:1}"] and small["argv"][4:] == ["--small"]
    assert Path(big["argv"][3]).read_bytes() == b"weights"
    assert [seen["environment"][v] for seen in (big, small) for v in "AB"] == [
        "1",
        "x=y",
        "2",
        "x=y",
    ]
    assert "hush" not in json.dumps(big) and cluster.api_key not in json.dumps(big)
    assert big["descriptors"] == [0, 1, 2] and "X-Kvyard-Grant" not in big["headers"]


def test_a_declared_kind_decides_whether_the_connector_is_offered(rig):
    rig.start()
    rig.add("script", "--exec", COMMAND, "--engine-kind", "vllm")
    rig.add("guessed", "--exec", f"{COMMAND} vllm serve x")
    rig.add("lookalike", "--exec", f"{COMMAND} vllm serve x", "--engine-kind", "generic")
    seen = [rig.ask(name)["environment"] for name in ("script", "guessed", "lookalike")]
    assert [each.get("KVYARD_CONNECTOR") for each in seen] == ["1", "1", None]


def test_companions_are_staged_counted_and_named(rig):
    rig.start()
    flags = ["--companion", rig.checkpoint("vae", 4096), "--exec", COMMAND + " --vae={path1}"]
    assert rig.add("m", *flags, size=1000)["bytes"] == 5096
    assert Path(rig.ask()["argv"][4].removeprefix("--vae=")).stat().st_size == 4096


def test_a_bare_hub_id_is_passed_through_with_five_minutes(rig):
    cluster = rig.start()
    added = cluster.report("model", "add", "m", "Org/Model-7B", "--exec", COMMAND)
    assert (added["budget_ms"], added["budget_source"]) == (300_000, "default")
    assert rig.ask()["argv"][3] == "Org/Model-7B"


def test_a_relative_path_is_found_under_the_frontends_roots(rig, tmp_path):
    cluster = rig.start(model_roots=f"/nonexistent:{tmp_path}/")
    rig.checkpoint("only-there", 77)
    assert cluster.report("model", "add", "m", "only-there.bin")["bytes"] == 77
    assert "model roots" in cluster.run("model", "add", "n", "absent.bin", check=False).stderr


def test_install_runs_first_and_outside_the_budget(rig):
    cluster = rig.start(shifted=True)
    rig.gate("installing")
    install = """sh -c 'while [ -e "$GATES/installing" ]; do sleep 0.05; done'"""
    rig.add("m", "--exec", COMMAND, "--install", install)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(cluster.report, "model", "load", "m")
        rig.await_phase("installing")
        rig.shift("w1", 14 * 60)
        wait_for(lambda: rig.replicas()[0]["loading_ms"] > 800_000, "the clock")
        assert rig.starts() == []
        rig.gate("installing", False)
        assert load.result()["loading_ms"] < 300_000


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--install", "sh -c 'echo no wheel; exit 3'"], "status 3; its last output: no wheel"),
        (["--install", "sleep 99", "--install-timeout", "0.2s"], "did not finish within 200ms"),
        (["--exec", "no-such-server {port}"], "cannot run no-such-server"),
        (["--ready", "/wrong", "--load-timeout", "8s"], "answered 404 at /wrong"),
    ],
)
def test_a_load_that_cannot_work_says_why(rig, flags, cause):
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND, *flags)
    assert cause in cluster.run("model", "load", "m", check=False).stderr


@pytest.mark.parametrize("how", ["expiry", "unload", "kill", "stop"])
def test_the_whole_group_dies_and_the_stop_command_runs(rig, tmp_path, how):
    cluster = rig.start(shifted=True, load_wait="0")
    rig.gate("closed")
    rig.add("m", "--exec", COMMAND, "--stop", f"touch {tmp_path}/stopped-{{port}}")
    refusal(rig.ask)
    [pids] = wait_for(rig.starts, "the engine")
    {
        "expiry": lambda: rig.shift("w1", 301),
        "unload": lambda: cluster.run("model", "unload", "m"),
        "kill": lambda: rig.kill("w1"),
        "stop": cluster.stop,
    }[how]()
    wait_for(lambda: not any(map(is_running, pids)), "the group to die")
    wait_for(lambda: list(tmp_path.glob("stopped-2????")), "the stop command")


def test_a_worker_can_forbid_commands(rig):
    rig.start(forbid_exec="True")
    rig.add("m", "--exec", COMMAND)
    assert "w1 forbids --exec engines" in refusal(rig.ask)[1]["message"]
    assert rig.starts() == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_a_command_runs_as_its_own_user_who_can_read_the_model_and_no_secret(kvyard):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o755)
        (home / "model/sub").mkdir(parents=True)
        (home / "model/sub/weights").write_text("the weights")
        script = f"id -u; cat {{path}}/sub/*; echo; cat {home}/c/w1.join || echo barred; : {{port}}"
        with Cluster(kvyard, home / "c", 1, {"KVYARD_ENGINE_USER": "nobody"}) as cluster:
            cluster.run("model", "add", "m", home / "model", "--exec", f"sh -c '{script}'")
            cluster.run("model", "load", "m", check=False)
            lines = cluster.run("model", "logs", "m").stdout.splitlines()
    assert lines[:2] == [f"w1: {pwd.getpwnam('nobody').pw_uid}", "w1: the weights"]
    assert lines[-1] == "w1: barred"


def test_an_engine_with_its_own_cache_serves_one_tenant(rig):
    cluster = rig.start()
    key = cluster.report("tenant", "add", "acme")["api_key"]
    rig.add("m", "--exec", COMMAND, "--tenant", "ACME")
    assert refusal(rig.ask)[0] == 403 and rig.starts() == []
    assert rig.ask(key=key, cache_salt="mine")["body"]["cache_salt"] == "mine"
    cluster.run("tenant", "rm", "acme")
    assert refusal(rig.ask, key=cluster.report("tenant", "add", "acme")["api_key"])[0] == 403


def test_a_shared_engines_salt_comes_from_tenant_and_domain(rig):
    cluster = rig.start()
    key = cluster.report("tenant", "add", "acme")["api_key"]
    rig.add("m", "--exec", COMMAND, "--honours-cache-salt")

    def salt(**fields):
        body = rig.ask(prompt="é", top_p=0.1, **fields)["body"]
        assert (body["prompt"], body["top_p"]) == ("é", 0.1)
        return body["cache_salt"]

    first = salt()
    assert first == salt(cache_salt=None) and salt(cache_salt="a") == salt(cache_salt="a")
    others = [salt(key=key), salt(cache_salt="a"), salt(key=key, cache_salt=first)]
    others += [salt(cache_prompt=False), salt(cache_prompt=False)]
    cluster.run("tenant", "purge", "default")
    assert len({first, salt(), *others}) == 7
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    seen = rig.ask(messages=[{"content": "uuid"}, {"content": [7, image | {"uuid": "shared"}]}])
    assert seen["body"]["messages"] == [{"content": "uuid"}, {"content": [7, image]}]


def test_url_routes_to_a_server_that_someone_else_runs(rig):
    cluster = rig.start()
    (port,) = free_ports(1)
    server = rig.spawn(sys.executable, ENGINE, "--port", str(port))
    url = f"http://127.0.0.1:{port}/v1/"
    cluster.run("model", "add", "m", "--url", url, "--url-key", "sk-theirs")
    seen = rig.ask()
    assert (seen["pid"], seen["headers"]["Authorization"]) == (server.pid, "Bearer sk-theirs")
    assert "sk-theirs" not in cluster.run("model", "ls", "--json").stdout + cluster.log()
    cluster.run("model", "unload", "m")
    assert server.poll() is None and rig.replicas() == []
    os.kill(rig.starts()[0][1], signal.SIGKILL)


def test_logs_follow_the_engine_and_stay_out_of_the_workers_log(video):
    video.ask()
    program = video.cluster.program
    logs = video.spawn(program, "model", "logs", "m", "--follow", stdout=subprocess.PIPE)
    assert logs.stdout.readline() == b"w1: reading the weights\n"
    assert logs.stdout.readline() == b"w1: a request for /v1/completions\n"
    video.cluster.post("/v1/videos", {"model": "m"}).close()
    assert logs.stdout.readline() == b"w1: a request for /v1/videos\n"
    assert "a request for" not in video.cluster.log()


def test_a_wedged_engine_is_restarted_and_its_request_retried(rig):
    rig.start()
    rig.add("m", "--exec", COMMAND, "--stall-timeout", "2s")
    first = rig.ask()["pid"]
    os.kill(first, signal.SIGSTOP)
    assert rig.ask()["pid"] != first
    assert "made no progress for 2s" in rig.cluster.log()


def test_a_busy_engine_is_not_taken_for_a_wedged_one(rig):
    rig.start()
    rig.add("m", "--exec", COMMAND, "--stall-timeout", "2s")
    assert rig.ask(work=5)["pid"] == rig.starts()[0][0] and len(rig.starts()) == 1


@pytest.fixture(scope="module")
def idle(up_for_module):
    return up_for_module(workers=0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--exec", "serve {path}"], "no {port}"),
        (["--exec", "serve {port} | tee log"], "'|' needs a shell"),
        (["--exec", "serve 'a {port}"], "quote is never closed"),
        (["--exec-on", "serve {port}"], "selector and a colon"),
        (["--exec-on", "a=b:serve {port}"], "--exec or --url is needed"),
        (["--exec", "s {port}", "--env", "SECRET"], "NAME=VALUE"),
        (["--exec", "s {port}", "--allow-path", "/a/../b"], "not a path like"),
        (["--exec", "s {port}", "--tenant", "nobody"], "no tenant named 'nobody'"),
        (["--exec", "s {port}", "--stateless", "--tenant", "default"], "only one of"),
        (["--exec", "s {port}", "--threads", "2"], "built-in engine"),
        (["--url", "localhost:8000"], "http://"),
        (["--url", "http://127.0.0.1:1"], "takes no files"),
        (["--selector", "gpu"], "gpu=h100"),
        (["--min-replicas", "3", "--max-replicas", "2"], "above --max-replicas"),
    ],
)
def test_a_bad_description_is_refused_by_name(idle, flags, cause):
    assert cause in idle.run("model", "add", "m", __file__, *flags, check=False).stderr
    assert idle.report("model", "ls") == []


def test_the_command_is_found_on_the_models_own_path(rig):
    rig.start()
    path = f"PATH={ENGINE.parent}:{os.environ['PATH']}"
    rig.add("m", "--exec", f"{ENGINE.name} --port {{port}}", "--env", path)
    assert rig.ask()["node"] == "w1"
