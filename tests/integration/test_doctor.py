"""`kvyard doctor` on this host, and against real clusters with something wrong."""

import json
import os
import resource
import signal
import subprocess

import pytest
from cluster import clean_environment, wait_for
from findings import Findings
from rig import free_ports

FAKETIME = {"ASAN_OPTIONS": "verify_asan_link_order=0", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


@pytest.fixture
def doctor(kvyard, tmp_path):
    engine = tmp_path / "engine"
    engine.write_text("#!/bin/sh\necho cpu CPU\n")
    engine.chmod(0o755)

    def examine(*flags, env=None, before=(), **options):
        env = clean_environment() | {"KVYARD_ENGINE": str(engine)} | (env or {})
        command = [*before, kvyard, "doctor", "--json", *flags]
        run = {"env": env, "cwd": tmp_path, "capture_output": True, "text": True} | options
        return Findings(subprocess.run(command, **run))

    return examine


@pytest.fixture(scope="module")
def secure(up_for_module):
    return up_for_module(workers=2, encryption="always")


def test_a_sound_host_passes_and_nothing_is_changed(kvyard, tmp_path, needs_engine):
    command = [kvyard, "doctor", "--dir", "not/yet", "--labels", "Site=Lab"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=clean_environment(), text=True)
    lines = {line.split()[1]: line for line in printed.splitlines() if line[0] != " "}
    assert {"gpu", "memory", "disk", "limits", "nats-server"} <= lines.keys()
    assert "runs on the CPU" in lines["engine"] or "GPU" in lines["engine"]
    assert f"site=lab,arch={os.uname().machine}" in lines["labels"] or "cuda=" in lines["labels"]
    assert lines["nats"].startswith("skipped") and lines["peer"].startswith("skipped")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "check", "cause"),
    [
        (["--ram-budget", "60TiB"], "memory", "lower --ram-budget"),
        (["--vram-budget", "lots"], "vram", "like 12GiB"),
        (["--vram-budget", "20%"], "vram", "there is no GPU"),
        (["--engine", "gone\x1b[2J"], "engine", "No such file"),
        (["--engine", "/bin/false"], "engine", "exited with status 1"),
        (["--engine", "/bin/true"], "engine", "lists no device"),
        (["--dir", "engine/state"], "disk", "Not a directory"),
        (["--labels", "gpu"], "settings", "not a list like"),
        (["--join", "engine"], "join-file", "node add"),
    ],
)
def test_a_problem_of_the_host_is_named_and_fails(doctor, flags, check, cause):
    findings = doctor(*flags, env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert findings.problems == {check}
    assert cause in findings.of(check, "problem") and "\x1b" not in findings.of(check, "problem")


def test_the_engine_is_tried_with_the_llama_server_of_the_settings(doctor, tmp_path):
    script = '#!/bin/sh\necho "server $KVYARD_LLAMA_SERVER b7"\necho cpu CPU\necho gpu A\n'
    (tmp_path / "engine").write_text(script)
    assert "with /opt/server b7" in doctor("--llama-server", "/opt/server").of("engine", "ok")


def test_a_missing_llama_server_is_a_warning(doctor, needs_engine):
    findings = doctor("--llama-server", "./gone-server", env={"KVYARD_ENGINE": ""})
    assert not findings.problems and "gone-server" in findings.of("engine", "warning")


def test_what_only_holds_a_worker_back_is_a_warning(doctor):
    def confine():
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))

    findings = doctor("--disk-budget=900TiB", "--model-memory=60TiB", preexec_fn=confine)
    assert not findings.problems
    assert "512 open files" in findings.of("limits", "warning")
    assert "larger than 1 GiB" in findings.of("limits", "warning")
    assert "--model-memory" in findings.of("memory", "warning")
    assert "900 TiB" in findings.of("disk", "warning")


@pytest.mark.parametrize("member", ["w1", "frontend"])
def test_a_sound_cluster_passes_and_its_members_go_on(doctor, secure, member):
    before = secure.node("w1")["pid"]
    findings = doctor("--join", secure.directory / f"{member}.join", env=secure.exports)
    assert not findings.problems
    assert "tls://" in findings.of("nats", "ok") and "agrees" in findings.of("clock", "ok")
    assert findings.of("peer", "ok").count("answers at tls://") == 2
    assert "the frontend is 0." in findings.of("version", "ok")
    assert (secure.node("w1")["pid"], secure.node("w1")["state"]) == (before, "ready")


def test_the_admin_key_alone_checks_the_workers(doctor, secure):
    assert doctor(env=secure.exports).of("peer", "ok").count("answers") == 2
    wrong = doctor("--admin-key", "not-this", env=secure.exports)
    assert "not valid" in wrong.of("admin", "problem") and "not-this" not in str(wrong.checks)


def test_a_removed_node_is_told_so(doctor, secure, tmp_path):
    secure.run("node", "add", "gone", "--output", tmp_path / "gone.join")
    (tmp_path / "gone.join").chmod(0o644)
    findings = doctor("--join", "gone.join", env=secure.exports)
    assert "gone is offline" in findings.of("peer", "warning")
    assert "chmod" in findings.of("join-file", "warning") and not findings.problems
    secure.run("node", "rm", "gone")
    assert "node add" in doctor("--join", "gone.join").of("credentials", "problem")


def test_each_nats_server_is_tried(doctor, secure):
    join = secure.directory / "w1.join"
    dead = f"tls://127.0.0.1:{free_ports(1)[0]}"
    urls = f"{dead}, {json.loads(join.read_text())['nats_url']}"
    findings = doctor("--join", join, "--nats-url", urls)
    assert f"cannot reach {dead}" in findings.of("nats", "problem")
    assert findings.of("nats", "ok") and findings.of("clock", "ok")


@pytest.mark.parametrize(
    ("offset", "status", "cause"),
    [("-10m", "warning", "behind"), ("+3h", "problem", "ahead"), ("-400d", "problem", "not yet")],
)
def test_a_wrong_clock_is_measured(doctor, secure, offset, status, cause):
    join = secure.directory / "w1.join"
    findings = doctor("--join", join, env=FAKETIME, before=["faketime", "-f", offset])
    assert cause in findings.of("clock", status) and "set-ntp" in findings.of("clock", status)


def test_a_worker_out_of_reach_and_a_silent_frontend_are_problems(doctor, rig):
    cluster = rig.start(workers=0)
    listen, told = (f"127.0.0.1:{port}" for port in free_ports(2))
    join, _ = rig.enlist("far", "--advertise", told, "--data-listen", listen)
    findings = doctor(env=cluster.exports)
    assert f"cannot reach far at tcp://{told}" in findings.of("peer", "problem")
    rig.signal("frontend", signal.SIGKILL)
    wait_for(lambda: cluster.run("node", "ls", check=False).returncode, "the frontend to die")
    assert doctor("--join", join, env=cluster.exports).problems == {"frontend", "admin"}
