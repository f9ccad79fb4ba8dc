"""`model add` from the hub, S3 and the web, against a mock of each."""

import hashlib
import json
import os
import random
import shutil
import ssl
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import tiny_model
from cluster import ROOT, wait_for
from mock_hub import Fault, MockHub
from models import write_architecture, write_projector
from rig import COMMAND, ENGINE, refusal

MIB = 1 << 20
TOKEN = "hf_a_token_that_must_stay_secret"
AWS = {
    "AWS_ACCESS_KEY_ID": "a-key-id",
    "AWS_SECRET_ACCESS_KEY": "a-secret-access-key",
    "AWS_SESSION_TOKEN": "a-session-token",
}
RELEASE = ROOT / ".deps/release-0.1.0/kvyard"


def weights(size, seed=0):
    return random.Random(f"{size} {seed}").randbytes(size)


def files_under(directory):
    return {
        str(path.relative_to(files)): path.read_bytes()
        for files in directory.glob("downloads/*/files")
        for path in files.rglob("*")
        if path.is_file()
    }


def downloaded(cluster):
    return files_under(cluster.directory / "frontend")


def listed(cluster, name="m"):
    return next((m for m in cluster.report("model", "ls") if m["name"] == name), None)


def refused(cluster, *arguments):
    done = cluster.run("model", "add", *arguments, check=False)
    assert done.returncode != 0, done.stdout
    return done.stderr


def begin(rig, hub, source, limit, *flags):
    """Starts `model add m`, and returns it once `limit` bytes are on the frontend's disk."""
    hub.limit = hub.sent + limit
    add = [rig.cluster.program, "model", "add", "m", source, *flags]
    command = rig.spawn(*add, stderr=subprocess.PIPE, text=True)

    def has_stalled():
        assert command.poll() is None, command.stderr.read()
        download = (listed(rig.cluster) or {}).get("download", {})
        return download.get("phase") == "downloading" and download["downloaded_bytes"] >= limit

    wait_for(has_stalled, "the download", 60)
    return command


def await_model(cluster):
    def find():
        model = listed(cluster)
        return model if model and "download" not in model else None

    return wait_for(find, "the model", 90)


@pytest.fixture
def hub(monkeypatch):
    with MockHub() as mock:
        for name, value in mock.environment().items():
            monkeypatch.setenv(name, value)
        yield mock


def make_certificate(directory):
    """Returns a server's context. Its certificate is directory/ca.pem."""
    request = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out ca.pem -subj /CN=mock"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "ca.pem", directory / "key.pem")
    return context


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("authority")
    return make_certificate(directory), directory / "ca.pem"


@pytest.fixture(scope="module")
def shared(up_for_module, tmp_path_factory, trusted):
    with MockHub() as mock, pytest.MonkeyPatch.context() as patch:
        for name, value in (mock.environment() | AWS | {"HF_TOKEN": TOKEN + "\n"}).items():
            patch.setenv(name, value)
        patch.setenv("SSL_CERT_FILE", str(trusted[1]))
        patch.delenv("CURL_CA_BUNDLE", raising=False)
        patch.setenv("GATES", str(tmp_path_factory.mktemp("gates")))
        cluster = up_for_module(workers=1, engine=ENGINE, engine_env="GATES", model_memory="1GiB")
        patch.undo()
        yield cluster, mock


@pytest.fixture
def site(shared):
    """One cluster for the tests that leave it as it was. Its frontend has every credential."""
    cluster, mock = shared
    yield cluster, mock
    mock.fault = lambda name, offset: None
    for model in cluster.report("model", "ls"):
        cluster.run("model", "rm", model["name"])
    shutil.rmtree(cluster.directory / "frontend/downloads", ignore_errors=True)
    mock.requests.clear()
    mock.files.clear()
    mock.etags.clear()
    mock.sent = 0


def test_a_hub_gguf_is_served_by_the_built_in_engine(needs_engine, up, hub, tmp_path):
    tiny_model.write_model(tmp_path / "tiny.gguf", context=128)
    gguf = (tmp_path / "tiny.gguf").read_bytes()
    hub.publish("org/tiny", {"tiny-Q4_K_M.gguf": gguf, "tiny-Q8_0.gguf": gguf[:-4096]})
    hub.publish("org/raw", {"config.json": b"{}", "model.safetensors": weights(MIB)})
    cluster = up(workers=1, model_roots=tmp_path / "elsewhere")

    assert "--exec 'vllm serve {path}" in refused(cluster, "raw", "hf://org/raw")
    assert hub.sent == 0
    assert "tiny-Q8_0.gguf" in refused(cluster, "cut", "hf://org/tiny:q8_0")
    assert listed(cluster, "cut")["download"]["phase"] == "failed"

    cluster.run("model", "add", "m", "hf://org/tiny")
    with cluster.post("/v1/completions", {"model": "m", "prompt": "a", "max_tokens": 2}) as reply:
        assert json.load(reply)["usage"]["completion_tokens"] == 2


def test_the_built_in_engine_is_given_the_repositorys_projector(site, tmp_path):
    cluster, hub = site
    write_architecture(tmp_path / "m.gguf", "llama")
    write_projector(tmp_path / "eyes.gguf")
    model, eyes = ((tmp_path / name).read_bytes() for name in ("m.gguf", "eyes.gguf"))
    hub.publish("org/m", {"m-Q4_K_M.gguf": model, "mmproj-F16.gguf": eyes, "more/eyes.gguf": eyes})
    for flags, name in ([], "mmproj-F16.gguf"), (["--mmproj", "more/eyes.gguf"], "eyes.gguf"):
        added = cluster.report("model", "add", name, "hf://org/m", *flags)
        assert added["mmproj"] == f"{added['path']}/{name}"
        with cluster.post("/v1/completions", {"model": name}) as reply:
            argv = json.load(reply)["argv"]
        given = Path(argv[argv.index("--mmproj") + 1])
        assert (given.name, given.read_bytes()) == (name, eyes)


def test_one_quantization_comes_with_its_shards_and_projector(site):
    cluster, hub = site
    wanted = {f"m-Q8_0-0000{n}-of-00002.gguf": weights(9 * MIB, n) for n in (1, 2)}
    others = ["README.md", "m-Q4_K_M.gguf", "m-BF16.gguf", "imatrix.gguf", "mmproj-F32.gguf"]
    files = {f"Q8_0/{name}": data for name, data in wanted.items()}
    wanted["mmproj-F16.gguf"] = files["mmproj-F16.gguf"] = weights(2000)
    commit = hub.publish("org/m", {name: weights(3000) for name in others} | files)

    done = cluster.run("model", "add", "m", "hf://org/m:q8_0", "--exec", COMMAND)

    first = next(line for line in done.stderr.splitlines() if not line.startswith("resolving"))
    assert first.startswith(f"Downloading hf://org/m@{commit}:q8_0")
    assert "18 MiB in 3 files, load budget 5m" in first
    assert "downloading [" in done.stderr
    assert downloaded(cluster) == wanted
    assert hub.sent == listed(cluster)["bytes"] == sum(map(len, wanted.values()))
    # One probe, and one resolve for each file, however many ranges there are.
    assert len(hub.asked_for("/resolve/")) == 4 < len(hub.asked_for("signature"))
    cluster.run("model", "load", "m")


def test_a_command_gets_one_format_of_weights_with_its_configuration(site):
    cluster, hub = site
    wanted = {"config.json": b"{}", "empty.py": b"", "model.safetensors": weights(MIB)}
    others = ["pytorch_model.bin", "onnx/model.onnx", "original/params.json", ".gitattributes"]
    hub.publish("org/m", wanted | {name: weights(3000) for name in others})
    cluster.run("model", "add", "m", "hf://org/m", "--exec", COMMAND)
    assert downloaded(cluster) == wanted

    hub.requests.clear()
    assert not cluster.report("model", "add", "bare", "org/m", "--exec", COMMAND)["revision"]
    assert not hub.requests


def test_a_new_commit_updates_the_model_and_a_pinned_one_does_not(site):
    cluster, hub = site
    old = hub.publish("org/m", {"m.gguf": weights(MIB)})
    first = cluster.report("model", "add", "m", "hf://org/m", "--min-replicas", "1")
    cluster.run("model", "load", "m")
    hub.publish("org/m", {"m.gguf": weights(MIB), "README.md": b"news"})
    assert cluster.report("model", "add", "m", "hf://org/m")["revision"] == first["revision"]
    assert hub.sent == MIB

    hub.publish("org/m", {"m.gguf": weights(MIB, 1)})
    second = cluster.report("model", "add", "m", "hf://org/m")
    assert second["revision"] != first["revision"] and second["min_replicas"] == 1
    again = cluster.report("model", "add", "m", f"hf://org/m@{old}")
    assert (again["revision"], again["path"]) == (first["revision"], f"hf://org/m@{old}")
    hub.publish("org/other", {"m.gguf": weights(MIB)})
    assert "--replace" in refused(cluster, "m", "hf://org/other")


def test_credentials_go_only_to_their_own_host(site):
    cluster, hub = site
    hub.publish("org/gated", {"m.gguf": weights(9 * MIB)})
    hub.gated["org/gated"] = TOKEN
    hub.files["m.gguf"] = weights(MIB)
    outputs = [cluster.run("model", "add", "m", "hf://org/gated")]
    cluster.run("model", "load", "m")
    for request in hub.requests:
        expected = f"Bearer {TOKEN}" if request.host == "hub" else None
        assert request.headers.get("authorization") == expected

    hub.requests.clear()
    outputs.append(cluster.run("model", "add", "web", f"{hub.url}/web/m.gguf?key=a-signed-query"))
    assert {(r.path, r.headers.get("authorization")) for r in hub.requests} == {
        ("/web/m.gguf?key=a-signed-query", None)
    }

    hub.requests.clear()
    hub.files["s3.gguf"] = hub.commits[hub.revisions["org/gated"]["main"]]["m.gguf"]
    away = f"{hub.cdn}/{hub.revisions['org/gated']['main']}/m.gguf?signature={hub.signature}"
    hub.fault = lambda name, _: Fault(307, {"Location": away}) if name == "s3.gguf" else None
    outputs.append(cluster.run("model", "add", "s3", "s3://bucket/s3.gguf"))
    assert {
        (r.host, "authorization" in r.headers, "x-amz-security-token" in r.headers)
        for r in hub.requests
    } == {("hub", True, True), ("cdn", False, False)}

    seen = cluster.log() + cluster.run("model", "ls", "--json").stdout
    seen += "".join(done.stdout + done.stderr for done in outputs)
    for path in cluster.directory.rglob("*"):
        if path.is_file() and path.name != "query":
            seen += path.read_bytes().decode("latin-1")
    seen += Path(f"/proc/{cluster.node('w1')['pid']}/environ").read_text()
    assert "hf://org/gated" in seen and "HF_ENDPOINT=" in seen
    for secret in [TOKEN, "a-signed-query", hub.signature, *AWS.values()]:
        assert secret not in seen


def test_a_name_that_will_not_do_is_explained_before_any_byte(site):
    cluster, hub = site
    names = [
        "m-Q5_K_S.gguf",
        "m-IQ2_XS.gguf",
        "a-F16.gguf",
        "b-F16.gguf",
        "m-Q2_K-00001-of-00002.gguf",
    ]
    hub.publish("org/m", dict.fromkeys(names, weights(2000)))
    hub.publish("org/m", {}, branch="next")
    hub.publish("org/locked", {"m.gguf": weights(2000)})
    hub.gated["org/locked"] = "another token"
    hub.files |= {"empty.gguf": b"", "page": b"<html>"}
    hub.fault = lambda name, _: Fault(
        headers={"Content-Type": "text/html"} if name == "page" else {}
    )
    for source, words in {
        "hf://org/m": ["several models", "Q5_K_S, IQ2_XS, F16, Q2_K"],
        "hf://org/m:Q5_K": ["has no Q5_K;", "Q5_K_S, IQ2_XS"],
        "hf://org/m:f16": ["ambiguous", "a-F16.gguf, b-F16.gguf"],
        "hf://org/m:Q2_K": ["m-Q2_K-00002-of-00002.gguf is missing"],
        "hf://org/m@old": ["revision old was not found", "main, next"],
        "hf://org/m@next": ["none of its 0 files"],
        "hf://org/locked": ["gated", "HF_TOKEN"],
        "hf://org/nothing": ["not found"],
        "hf://org": ["hf://ORG/REPO"],
        "s3://bucket/nothing": ["not found"],
        "gs://bucket/m.gguf": ["not gs://"],
        f"{hub.url}/web/nothing.gguf": ["not found", "HTTP 404"],
        f"{hub.url}/web/empty.gguf": ["is empty"],
        f"{hub.url}/web/page": ["web page"],
    }.items():
        message = refused(cluster, "m", source)
        assert all(word in message for word in words), message
    hub.files["m.gguf"] = weights(2000)
    cluster.run("model", "add", "taken", "org/bare", "--exec", COMMAND)
    assert "already a name" in refused(cluster, "m", f"{hub.url}/web/m.gguf", "--alias", "taken")
    assert hub.sent == 0 and not listed(cluster)


def test_a_listing_cannot_leave_the_directory_or_pass_the_limits(site):
    cluster, hub = site

    def objection(*entries, flags=()):
        commit = hub.publish("org/m", {"model.safetensors": weights(2000)})
        hub.listings[commit] += [{"type": "file", "path": p, "size": size} for p, size in entries]
        return refused(cluster, "m", "hf://org/m", "--exec", COMMAND, *flags)

    for path in ["../../../out.json", f"{cluster.directory}/out.json", "a//b", "a/./b", "a\nb"]:
        assert "not a plain relative one" in objection((path, 1))
    assert "twice" in objection(("a", 1), ("a.b", 1), ("a/b", 1))
    assert "no valid size" in objection(("a", -1))
    assert "limit of 6 TiB" in objection(("a", 1 << 62), ("b", 1 << 62))
    assert "limit of 32768" in objection(*((f"{n}", 1) for n in range(32768)))
    assert "256 KiB" in objection(*((f"{n:0200}", 1) for n in range(2000)))
    assert "no node can run model m" in objection(flags=["--memory", "2GiB"])
    hub.files["dir/../../out.json"] = hub.files["dir/model.safetensors"] = b"x"
    assert "not a plain relative one" in refused(cluster, "m", "s3://bucket/dir/")
    assert hub.sent == 0 and not list(cluster.directory.rglob("out.json"))


def test_room_on_a_node_and_on_the_disk_is_checked_before_any_byte(site, tmp_path):
    cluster, hub = site
    hub.files["m.gguf"], hub.etags["m.gguf"] = tmp_path / "sparse", "an-etag"
    (tmp_path / "sparse").touch()
    source = f"{hub.url}/web/m.gguf"
    os.truncate(tmp_path / "sparse", 2048 * MIB)
    assert "no node can run model m" in refused(cluster, "m", source)
    os.truncate(tmp_path / "sparse", shutil.disk_usage(cluster.directory).total)
    assert "no room on the frontend's disk" in refused(cluster, "m", source, "--memory", "1MiB")
    assert hub.sent == 0 and not listed(cluster) and not downloaded(cluster)


def test_https_needs_a_trusted_certificate_and_is_never_left_for_http(site, trusted, tmp_path):
    cluster, plain = site
    with MockHub(trusted[0]) as secure, MockHub(make_certificate(tmp_path)) as stranger:
        secure.files["m.gguf"] = stranger.files["m.gguf"] = weights(9 * MIB)
        assert "is not trusted" in refused(cluster, "m", f"{stranger.url}/web/m.gguf")
        cluster.run("model", "add", "m", f" {secure.url}/web/m.gguf\r")
        assert downloaded(cluster) == secure.files and not stranger.requests

        secure.fault = lambda *_: Fault(302, {"Location": f"{plain.url}/web/m.gguf"})
        assert "redirects from HTTPS" in refused(cluster, "m", f"{secure.url}/web/m.gguf")
        assert not plain.requests
        secure.fault = lambda *_: Fault(302, {"Location": "/web/m.gguf"})
        assert "more than 10 times" in refused(cluster, "m", f"{secure.url}/web/m.gguf")


@pytest.mark.parametrize("has_hash", [True, False])
def test_a_downloaded_file_that_was_overwritten_is_fetched_again(site, has_hash):
    cluster, hub = site
    hub.files["m.gguf"] = weights(MIB)
    source = "s3://bucket/m.gguf" if has_hash else f"{hub.url}/web/m.gguf"
    revision = cluster.report("model", "add", "m", source)["revision"]
    (path,) = cluster.directory.glob("frontend/downloads/*/files/m.gguf")
    path.write_bytes(weights(MIB, 1))
    assert cluster.report("model", "add", "m", source)["revision"] == revision
    assert downloaded(cluster) == hub.files


def test_a_source_that_lies_about_a_size_is_refused(site):
    cluster, hub = site
    commit = hub.publish("org/m", {"m.gguf": weights(MIB)})
    hub.fault = lambda *_: Fault(ignore_range=True, extra=MIB)
    assert "more bytes than it listed" in refused(cluster, "m", "hf://org/m")
    assert [len(data) for data in downloaded(cluster).values()] == [MIB]

    hub.fault = lambda *_: None
    hub.listings[commit][0]["lfs"]["size"] = 5000
    assert f"listed with 5000 bytes, but has {MIB}" in refused(cluster, "m", "hf://org/m")


def test_cuts_errors_and_expired_links_cost_no_byte_twice(site):
    cluster, hub = site
    files = {"m.gguf": weights(17 * MIB + 1)}
    hub.publish("org/m", files)
    replies = Counter()

    def fault(name, offset):
        replies[name] += 1
        if replies[name] == 9:
            hub.signature = "second-signature"
        return Fault(502) if replies[name] in (1, 5) else Fault(cut_after=700_001)

    hub.fault = fault
    cluster.run("model", "add", "m", "hf://org/m")
    assert downloaded(cluster) == files and hub.sent == 17 * MIB + 1
    assert hub.asked_for("second-signature")


def test_a_reply_that_ignores_the_range_starts_the_file_again(site):
    cluster, hub = site
    hub.files["m.gguf"] = weights(13 * MIB)
    faults = iter([None, None, Fault(cut_after=5000), Fault(ignore_range=True, cut_after=MIB)])
    hub.fault = lambda *_: next(faults, Fault(ignore_range=True))
    cluster.run("model", "add", "m", f"{hub.url}/web/m.gguf")
    assert downloaded(cluster) == hub.files


def test_a_throttled_download_waits_as_long_as_it_is_told(site):
    cluster, hub = site
    hub.files["m.gguf"] = weights(MIB)
    pause = Fault(429, {"Retry-After": "1"})
    faults = iter([pause, None, pause, Fault(429, {"RateLimit": '"resolvers";r=0;t=1'})])
    hub.fault = lambda *_: next(faults, None)
    cluster.run("model", "add", "m", f"{hub.url}/web/m.gguf")
    times = [request.time for request in hub.requests]
    assert len(times) == 5
    assert all(times[n + 1] - times[n] >= 1 for n in (0, 2, 3))

    hub.fault = lambda *_: Fault(429, {"Retry-After": "7200"})
    assert "too many requests" in refused(cluster, "m", f"{hub.url}/web/m.gguf")


@pytest.mark.parametrize("kind", ["lfs", "git", "s3", "web"])
def test_a_corrupt_file_is_fetched_once_more_and_never_registered(site, kind):
    cluster, hub = site
    files = {"m.gguf": weights(100 if kind == "git" else MIB)}
    hub.publish("org/m", files)
    hub.files |= files
    digest = hashlib.sha256(files["m.gguf"]).hexdigest()
    sources = {"s3": "s3://bucket/m.gguf", "web": f"{hub.url}/web/m.gguf#sha256={digest}"}
    source = sources.get(kind, "hf://org/m")
    hub.fault = lambda *_: Fault(corrupt=True)
    assert "does not match the source's hash" in refused(cluster, "m", source)
    assert hub.sent == 2 * len(files["m.gguf"]) and not listed(cluster)["revision"]
    assert "corrupt" in cluster.run("model", "ls").stdout

    faults = iter([None, Fault(corrupt=True)])
    hub.fault = lambda *_: next(faults, None)
    cluster.run("model", "add", "m", source)
    assert downloaded(cluster) == files
    assert (f"#sha256={digest}" in cluster.run("export").stdout) == (kind == "web")


def test_an_s3_folder_is_paged_and_only_a_plain_etag_is_a_hash(site):
    cluster, hub = site
    names = ["a & b.json", "c.json", "config.json", "kms.json", "model.safetensors"]
    wanted = {name: weights(5000, name) for name in names}
    hub.files |= {f"dir/{name}": data for name, data in wanted.items()}
    hub.files |= {"dir/": b"", "dir/pytorch_model.bin": b"no", "dirt.json": b"no"}
    hub.etags |= {"dir/model.safetensors": "1" * 32 + "-2", "dir/kms.json": "2" * 32}
    kms = Fault(headers={"x-amz-server-side-encryption": "aws:kms"})
    hub.fault = lambda name, _: kms if name == "dir/kms.json" else None
    cluster.run("model", "add", "m", "s3://bucket/dir", "--exec", COMMAND)
    assert downloaded(cluster) == wanted


def test_a_file_that_changes_midway_is_not_spliced(site):
    cluster, hub = site
    hub.files["m.gguf"] = weights(MIB)

    def fault(name, offset):
        if offset == 0:
            hub.files[name] = weights(MIB, 1)
        return Fault(cut_after=5000)

    hub.fault = fault
    assert "has changed at its source" in refused(cluster, "m", f"{hub.url}/web/m.gguf")


def test_up_gives_a_worker_a_credential_only_for_its_engines(rig, hub, monkeypatch):
    for name, value in (AWS | {"HF_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    cluster = rig.start(engine_env="HF_*")
    environment = Path(f"/proc/{cluster.node('w1')['pid']}/environ").read_text()
    assert TOKEN in environment and AWS["AWS_SECRET_ACCESS_KEY"] not in environment


def test_a_download_outlives_the_command_and_resumes_after_a_kill(rig, hub):
    files = {"m.gguf": weights(40 * MIB)}
    hub.publish("org/m", files)
    cluster = rig.start()
    begin(rig, hub, "hf://org/m", 30 * MIB, "--min-replicas", "1").kill()
    assert "is downloading" in cluster.run("model", "ls").stdout
    assert "is downloading" in cluster.run("model", "load", "m", check=False).stderr
    rig.kill("frontend")
    hub.limit = None
    rig.restart("frontend")

    assert await_model(cluster)["min_replicas"] == 1
    assert downloaded(cluster) == files and hub.sent < 44 * MIB
    rig.await_phase("ready")


def test_another_frontend_takes_over_and_any_can_fetch_the_revision_again(rig, hub):
    files = {"m.gguf": weights(9 * MIB)}
    hub.publish("org/m", files)
    cluster = rig.start()
    second = rig.second_frontend()
    begin(rig, hub, "hf://org/m", MIB)
    cluster.exports["KVYARD_URL"] = second
    wait_for(lambda: listed(cluster)["download"]["downloaded_bytes"] >= MIB, "shared progress")
    assert not files_under(rig.directory / "2")
    rig.kill("frontend")
    hub.publish("org/m", {"m.gguf": weights(MIB, 1)})
    hub.limit = None
    await_model(cluster)
    assert files_under(rig.directory / "2") == files

    shutil.rmtree(rig.directory / "2/downloads")
    cluster.run("model", "load", "m")
    assert files_under(rig.directory / "2") == files


def test_two_frontends_and_two_workers_download_a_model_once(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(MIB)})
    cluster = rig.start(workers=2)
    second = rig.second_frontend()
    cluster.run("model", "add", "m", "hf://org/m")
    cluster.exports["KVYARD_URL"] = second
    await_model(cluster)
    for node in "w1", "w2":
        cluster.run("model", "load", "m", "--node", node)
    assert hub.sent == MIB


def test_a_download_for_a_load_renews_the_hold(rig, hub):
    data = weights(2 * MIB)
    hub.publish("org/m", {"m.gguf": data})
    cluster = rig.start(shifted=True)
    cluster.run("model", "add", "m", "hf://org/m")
    shutil.rmtree(cluster.directory / "frontend/downloads")
    hub.limit = hub.sent = 0
    load = rig.spawn(cluster.program, "model", "load", "m")
    rig.await_phase("staging")

    def has_arrived():
        return downloaded(cluster).get("m.gguf", b"").startswith(data[: hub.limit])

    for minutes in range(4, 36, 4):
        hub.limit += 64 << 10
        wait_for(has_arrived, "more bytes")
        rig.await_phase("staging")
        rig.shift("frontend", 60 * minutes)
    hub.limit = None
    assert load.wait(60) == 0


def test_removing_the_model_cancels_its_download_and_frees_the_disk(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start()
    command = begin(rig, hub, "hf://org/m", MIB)
    assert "--replace" in refused(cluster, "m", rig.checkpoint())
    assert "cancelled" in cluster.run("model", "rm", "m").stdout
    assert "was cancelled" in command.communicate(timeout=60)[1] and command.returncode
    assert not listed(cluster)
    wait_for(lambda: not list(cluster.directory.glob("frontend/downloads/*")), "the collection")

    command = begin(rig, hub, "hf://org/m", MIB)
    rig.add("m", "--replace")
    assert "was cancelled" in command.communicate(timeout=60)[1]
    assert await_model(cluster)["path"] == str(rig.checkpoint())


def test_a_rollback_cancels_the_download_of_an_update_and_keeps_the_model(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start()
    before = rig.add("m")
    command = begin(rig, hub, "hf://org/m", MIB, "--replace")
    assert "unchanged" in cluster.run("model", "rollback", "m").stdout
    message = command.communicate(timeout=60)[1]
    assert "`kvyard model rollback` cancels it" in message and "was cancelled" in message
    assert await_model(cluster)["revision"] == before["revision"]


def test_a_request_waits_for_a_download_as_for_a_load(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start(load_wait="1s")
    stranger = cluster.report("tenant", "add", "stranger", "--model", "other")["api_key"]
    hub.fault = lambda *_: Fault(corrupt=True)
    command = begin(rig, hub, "hf://org/m", MIB, "--alias", "second")
    for name in "M", "second":
        status, error, headers = refusal(rig.ask, name)
        assert (status, error["code"], headers["Retry-After"]) == (503, "model_loading", "5")
        assert "of 9 MiB" in error["message"] and "org/m" not in error["message"]
    assert refusal(rig.ask, key=stranger)[0] == 404

    hub.limit = None
    assert command.wait(60) != 0
    assert refusal(rig.ask)[1]["code"] == "model_load_failed"

    hub.fault = lambda *_: None
    hub.publish("org/m", {"m.gguf": weights(9 * MIB, 1)})
    cluster.exports["KVYARD_URL"] = rig.second_frontend("--load-wait", "2m")
    begin(rig, hub, "hf://org/m", MIB)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(rig.ask)
        assert not wait([answer], 0.5).done
        hub.limit = None
        assert answer.result()["node"] == "w1"


def test_the_same_command_again_joins_the_download(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start()
    first = begin(rig, hub, "hf://org/m", MIB)
    second = rig.spawn(*first.args, stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("downloading") for line in second.stderr)
    hub.limit = None
    assert first.wait(60) == second.wait(60) == 0
    assert hub.sent == listed(cluster)["bytes"]


def test_what_the_admin_sets_during_a_download_stays(rig, hub):
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start()
    rig.add("m")
    command = begin(rig, hub, "hf://org/m", MIB, "--replace", "--max-replicas", "3")
    cluster.run("model", "set", "m", "--idle-timeout", "1h")
    rig.ask()
    hub.limit = None
    assert command.wait(60) == 0
    model = listed(cluster)
    assert (model["max_replicas"], model["idle_timeout_ms"]) == (3, 3_600_000)
    assert [replica["current"] for replica in model["replicas"] if replica["phase"] == "ready"] == [
        True
    ]


def test_the_budget_evicts_unused_downloads_first_and_a_load_fetches_again(rig, hub):
    hub.files |= {f"{name}.gguf": weights(2 * MIB, name) for name in "abcd"}
    hub.files["huge.gguf"] = weights(6 * MIB)
    cluster = rig.start(download_budget="5MiB")
    assert "--download-budget" in refused(cluster, "huge", f"{hub.url}/web/huge.gguf")
    assert hub.sent == 0
    for name in "ab":
        cluster.run("model", "add", name, f"{hub.url}/web/{name}.gguf")
    cluster.run("model", "rm", "b")
    cluster.run("model", "add", "c", f"{hub.url}/web/c.gguf")
    assert sorted(downloaded(cluster)) == ["a.gguf", "c.gguf"]
    cluster.run("model", "add", "d", f"{hub.url}/web/d.gguf")
    assert len(downloaded(cluster)) == 2
    (evicted,) = {"a.gguf", "c.gguf"} - set(downloaded(cluster))
    cluster.run("model", "load", evicted[0])
    assert len(downloaded(cluster)) == 2 and evicted in downloaded(cluster)


def test_release_0_1_0_loads_a_downloaded_model_and_skips_the_record(rig, hub):
    if not RELEASE.exists():
        pytest.skip("release 0.1.0 has not been built")
    hub.publish("org/m", {"m.gguf": weights(9 * MIB)})
    cluster = rig.start()
    command = begin(rig, hub, "hf://org/m", MIB)
    join = ["--join", cluster.directory / "frontend.join", "--listen", "127.0.0.1:0"]
    old = rig.spawn(RELEASE, "frontend", *join, "--dir", rig.directory / "old")
    wait_for(lambda: cluster.log().count("API at") == 2, "the old frontend")
    hub.limit = None
    assert command.wait(60) == 0 and old.poll() is None

    rig.kill("w1")
    worker = rig.spawn(RELEASE, "worker", "--join", cluster.directory / "w1.join")
    wait_for(lambda: cluster.node("w1")["pid"] == worker.pid, "the old worker")
    assert rig.ask()["node"] == "w1"
