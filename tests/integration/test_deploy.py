"""The files in deploy/, and the commands of the README and the deployment guide."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_model
import yaml
from cluster import ROOT, wait_for
from guides import commands, follow, tokens_generated
from mock_hub import MockHub

DEPLOY = ROOT / "deploy"
LLAMA = ROOT / ".deps/llama.cpp"
UNITS = ["kvyard-nats.service", "kvyard-frontend.service", "kvyard-worker.service"]
OWN_HOST = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


def quietly(*command, **options):
    """Runs a checker, which must have nothing to say."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_commands_of_the_readme_serve_a_completion(needs_engine, build, tmp_path):
    script = commands("README.md")
    (tmp_path / "build").symlink_to(build)
    tiny_model.write_model(tmp_path / "tiny.gguf", context=128)  # it never stops of itself
    # The build is the one under test, so make only checks that it has each target.
    dry = f'make() {{ command make -n -C \'{ROOT}\' "$@" >/dev/null; }}; sudo() {{ "$@"; }}\n'
    with MockHub() as hub:
        (repository,) = re.findall(r"model add \w+ hf://(\S+)", script)
        hub.publish(
            repository, {"tiny-q4_k_m.gguf": tmp_path / "tiny.gguf", "tiny-q8_0.gguf": b"x"}
        )
        path = f"{build}:{os.environ['PATH']}"
        output = follow(dry + script, tmp_path, PATH=path, **hub.environment())
    assert min(tokens_generated(output)) > 0


@pytest.mark.parametrize(("section", "workers"), [("Compose", 1), ("Kubernetes", 2)])
def test_containers_form_a_cluster_as_the_guide_says(
    needs_engine, build, tmp_path, section, workers
):
    if subprocess.run([*OWN_HOST, "true"], capture_output=True).returncode != 0:
        pytest.skip("only root can make the namespaces")
    tiny_model.write_model(tmp_path / "chat.gguf")
    (tmp_path / "deploy").symlink_to(DEPLOY)
    stand_in = f"'{sys.executable}' '{ROOT}/tests/support/containers.py'"
    host = f"""mount -t tmpfs none /run; mount -t tmpfs none /srv; ip link set lo up
        install -D -m 644 chat.gguf /srv/models/chat.gguf
        docker() {{ {stand_in} docker "$@"; }}; kubectl() {{ {stand_in} kubectl "$@"; }}
        trap - EXIT\n"""
    script = (
        host + commands("docs/deployment.md", section, "A first model") + "kvyard node ls --json"
    )
    paths = {"BUILD": str(build), "HOME": str(tmp_path), "PATH": f"{build}:{os.environ['PATH']}"}
    output = follow(script, tmp_path, OWN_HOST, **paths)
    assert min(tokens_generated(output)) > 0
    assert len(re.findall(r'"data_url": "tls://[^"]+:7070"', output)) == workers
    assert not re.search("is not a setting|Sanitizer|runtime error", output)


@pytest.fixture
def fetched_llama():
    if not LLAMA.exists():
        pytest.skip("scripts/setup.sh fetched no llama-server, since the host has one")
    return LLAMA


def test_the_fetched_llama_server_runs_anywhere_on_its_own_libraries(fetched_llama, tmp_path):
    tree = shutil.copytree(fetched_llama, tmp_path / "mes modèles: 2", symlinks=True)
    (tmp_path / "link").symlink_to(tree / "llama-server")
    # ggml would look for modules in the working directory too.
    shutil.copy(next(tree.glob("lib/libggml-cpu*.so")), tmp_path / "libggml-cpu-stray.so")
    done = subprocess.run(
        [tmp_path / "link", "--list-devices"],
        cwd=tmp_path,
        env=os.environ | {"LD_DEBUG": "files"},
        capture_output=True,
        text=True,
        check=True,
    )
    after_the_shell = done.stderr.partition("file=own-modules.so")[2]
    loaded = [Path(path).resolve() for path in re.findall("calling init: (.+)", after_the_shell)]
    assert {path.parent for path in loaded} == {tree / "lib"}
    assert any(path.name.startswith("libggml-cpu") for path in loaded)


def test_an_install_replaces_all_of_an_earlier_llama_server(fetched_llama, tmp_path):
    target = tmp_path / "usr/lib/kvyard/llama.cpp"
    (target / "lib").mkdir(parents=True)
    (target / "lib/libggml-cpu-old.so").touch()
    install = [ROOT / "scripts/install_fetched.py", fetched_llama, "/usr/lib/kvyard/llama.cpp"]
    subprocess.run(install, env=os.environ | {"DESTDIR": str(tmp_path)}, check=True)
    assert not (target / "lib/libggml-cpu-old.so").exists()
    subprocess.run([target / "llama-server", "--version"], check=True)


@pytest.fixture
def setup_llama(tmp_path):
    """Runs a part of setup.sh in a new checkout, on a host whose only mirror is empty."""
    if shutil.which("llama-server", path=os.defpath):
        pytest.skip("the host has a llama-server")
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "mirror").mkdir()
    (tmp_path / "sources.list").write_text(f"deb file:{tmp_path}/mirror stable main\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc {{ SourceList "{tmp_path}/sources.list"; SourceParts "{tmp_path}/mirror"; }};'
    )
    host = {"PATH": f"{tmp_path}:{os.defpath}", "APT_CONFIG": str(tmp_path / "apt.conf")}

    def run(part="llama", **variables):
        command = [tmp_path / "scripts/setup.sh", part]
        return subprocess.run(command, env=host | variables, capture_output=True, text=True)

    return run


def test_a_failed_fetch_of_llama_server_says_what_to_do_and_leaves_nothing(setup_llama, tmp_path):
    done = setup_llama()
    assert done.returncode == 1
    assert "KVYARD_LLAMA_SERVER" in done.stderr and "ENGINE=no" in done.stderr
    assert not list(tmp_path.glob(".deps/*"))


def test_no_llama_server_is_fetched_where_none_is_needed(setup_llama, tmp_path):
    runs = [setup_llama(ENGINE="no"), setup_llama(KVYARD_LLAMA_SERVER="/opt/llama-server")]
    (tmp_path / "llama-server").touch(0o755)
    runs.append(setup_llama())
    assert [(done.returncode, done.stdout + done.stderr) for done in runs] == [(0, "")] * 3


@pytest.mark.parametrize(
    ("version", "is_enough"), [("2.9.25", False), ("2.10.0", True), ("3.0.0", True)]
)
def test_nats_server_is_fetched_only_over_an_old_one_and_a_failure_is_no_error(
    setup_llama, tmp_path, version, is_enough
):
    (tmp_path / "nats-server").write_text(f"#!/bin/sh\necho nats-server: v{version}\n")
    (tmp_path / "nats-server").chmod(0o755)
    done = setup_llama("nats_server")
    assert done.returncode == 0 and not list(tmp_path.glob(".deps/*"))
    assert ("Going on without nats-server 2.10" in done.stderr) != is_enough


@pytest.mark.parametrize(("lib", "used"), [("lib", True), ("elsewhere", False)])
def test_a_cuda_toolkit_without_lib64_is_used_or_passed_over(tmp_path, lib, used):
    for directory in ("bin", lib):
        (tmp_path / directory).mkdir()
    (tmp_path / lib / "libcudart_static.a").write_text("!<arch>\n")
    (tmp_path / "bin/nvcc").write_text("#!/bin/sh\necho 'release 13.0, V13.0.88'\n")
    (tmp_path / "bin/nvcc").chmod(0o755)
    path = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(["meson", "setup", tmp_path / "out", ROOT], env=os.environ | path, check=True)
    assert ("gpu/cuda.c" in (tmp_path / "out/compile_commands.json").read_text()) == used


def test_a_worker_has_a_ready_file_from_admission_until_it_stops(rig):
    cluster = rig.start()
    ready = cluster.directory / "w1/ready"
    assert ready.exists()
    rig.kill("frontend")
    rig.kill("w1")
    worker = rig.spawn(cluster.program, "worker", "--join", cluster.directory / "w1.join")
    wait_for(lambda: cluster.log().count("serving blocks") == 2, "the worker to start", 60)
    assert not ready.exists()
    rig.restart("frontend")
    wait_for(ready.exists, "its admission")
    worker.terminate()
    assert worker.wait(60) == 0 and not ready.exists()


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_valid_and_hardened(kvyard, tmp_path, unit):
    text = (DEPLOY / "systemd" / unit).read_text()
    (tmp_path / unit).write_text(text.replace("ExecStart=kvyard", f'ExecStart="{kvyard}"'))
    quietly("systemd-analyze", "verify", "--man=no", tmp_path / unit)
    # An exposure of 2.2, on a scale to 10.
    exposure = ["systemd-analyze", "security", "--offline=true", "--threshold=22", tmp_path / unit]
    subprocess.run(exposure, check=True)


def test_every_stop_outlasts_the_drain(kvyard):
    usage = subprocess.check_output([kvyard, "worker", "--help"], text=True)
    minutes = int(re.search(r"--drain-timeout.*\n.*\(default (\d+)m\)", usage)[1])
    text = "".join(
        path.read_text()
        for pattern in ("systemd/kvyard-[fw]*", "container/*.yaml", "kubernetes/*")
        for path in DEPLOY.glob(pattern)
    )
    waits = [60 * int(n) for n in re.findall(r"(?:StopSec=|stop_grace_period: )(\d+)m", text)]
    waits += [int(n) for n in re.findall(r"terminationGracePeriodSeconds: (\d+)", text)]
    assert len(waits) == 6 and min(waits) > 60 * minutes


def test_packages_and_images_have_the_version_of_the_program(kvyard):
    text = "".join(
        path.read_text()
        for pattern in ("deploy/container/*", "deploy/kubernetes/*", "docs/deployment.md")
        for path in ROOT.glob(pattern)
    )
    versions = set(re.findall(r"kvyard:(\d[\d.]+)", text))
    versions.add(re.search(r"\((.*?)\)", (DEPLOY / "debian/changelog").read_text())[1])
    assert versions == {subprocess.check_output([kvyard, "--version"], text=True).split()[1]}


def test_compose_takes_its_file():
    compose = ROOT / ".deps/deploy/bin/docker-compose"
    if not compose.exists():
        pytest.skip("scripts/setup.sh needs a conda client to install docker-compose")
    quietly(compose, "config", "--quiet", cwd=DEPLOY / "container")


def test_the_manifests_fit_the_schemas_of_kubernetes():
    files = list(DEPLOY.glob("kubernetes/*.yaml"))
    validator = Path(sys.executable).with_name("kubernetes-validate")
    report = subprocess.check_output([validator, "--strict", *files], text=True)
    count = sum(len(list(yaml.safe_load_all(file.read_text()))) for file in files)
    assert report.count("INFO") == count > 0
