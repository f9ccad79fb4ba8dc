"""The Debian packages, in a new root that boots under QEMU with no network."""

import os
import re
import shutil
import subprocess

import pytest
import tiny_model
from cluster import ROOT
from guides import PREAMBLE, commands, follow, tokens_generated

BASE = ROOT / ".deps/bookworm"
# PACKAGES=DIRECTORY takes packages that are built already.
BUILT = os.environ.get("PACKAGES")
RUNNER = """[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
User=operator1
WorkingDirectory=~
ExecStart=bash script
ExecStopPost=+journalctl --no-pager -u kvyard-*
StandardOutput=tty
TTYPath=/dev/ttyS1
"""
UNDER_SYSTEMD = """
    sudo usermod -aG kvyard-worker operator1
    sudo -u operator1 KVYARD_API_KEY=$KEY kvyard block put --tokens 1,2 \\
        --url "$(kvyard node ls --json | jq -r '.[0].local_url')"

    # A stop lets a request finish, so the engine must outlive SIGTERM.
    curl -N --cacert "$KVYARD_CA" "$KVYARD_URL/v1/completions" -H "Authorization: Bearer $KEY" \\
        -d '{"model": "chat", "prompt": "a", "max_tokens": 500, "stream": true}' >stream &
    until [ -s stream ]; do sleep 0.1; done
    sudo systemctl stop kvyard-worker
    wait $!
    grep '"finish_reason": *"length"' stream
    sudo journalctl -u kvyard-worker | grep 'finishing 1 request'
    sudo journalctl -u kvyard-nats | grep -E 'Version: +2[.][1-9][0-9]'
    sudo systemctl stop kvyard-frontend kvyard-nats
    for role in nats frontend worker; do
        [ "$(sudo systemctl show --value -p Result kvyard-$role)" = success ]
    done
"""
REMOVAL = """
    sudo systemctl start kvyard-nats
    sudo dpkg --purge kvyard
    [ "$(sudo systemctl is-active kvyard-nats)" = inactive ]
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    directory = BUILT or tmp_path_factory.mktemp("packages")
    if not BUILT:
        subprocess.run(["make", "-C", ROOT, "deb", f"DEB_DIRECTORY={directory}"], check=True)
    return ROOT / directory


@pytest.fixture
def root(tmp_path):
    if not (BASE / "complete").exists():
        shutil.rmtree(BASE, ignore_errors=True)
        wanted = "--include=systemd-sysv,udev,linux-image-cloud-amd64,curl,sudo"
        subprocess.run(["debootstrap", "--variant=minbase", wanted, "bookworm", BASE], check=True)
        (BASE / "complete").touch()
    subprocess.run(["cp", "-a", f"{BASE}/.", tmp_path / "root"], check=True)
    yield tmp_path / "root"
    shutil.rmtree(tmp_path / "root")


def boot(root, script):
    """Runs the script there as a user with sudo, and returns what it printed."""
    (root / "home/operator1/script").write_text(PREAMBLE + script + "\necho 'all done'\n")
    (root / "etc/systemd/system/script.service").write_text(RUNNER)
    disk, log = root.with_name("disk"), root.with_name("log")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G"], check=True)
    options = "root=/dev/vda rw console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"
    options += " systemd.wants=script.service"
    machine = ["qemu-system-x86_64", "-cpu", "max", "-m", "4096", "-nic", "none", "-no-reboot"]
    # Its clock counts instructions, so a busy host makes no deadline in there expire.
    machine += ["-icount", "shift=0,sleep=off"]
    machine += ["-kernel", root / "vmlinuz", "-initrd", root / "initrd.img", "-append", options]
    machine += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe", "-display", "none"]
    machine += ["-serial", f"file:{root.with_name('console')}", "-serial", f"file:{log}"]
    try:
        subprocess.run(machine, check=True, timeout=1500)
    finally:
        disk.unlink()
    output = log.read_text(errors="replace")
    assert "\nall done\n" in output, output[-8000:]
    return output


def test_the_packages_serve_under_systemd_and_alone(packages, root, main_job, client_build):
    home = root / "home/operator1"
    subprocess.run(["chroot", root, "useradd", "--create-home", "operator1"], check=True)
    shutil.copytree(packages, home / "build-deb")
    shutil.copy(ROOT / "examples/prefill.c", home)
    tiny_model.write_model(home / "chat.gguf")
    install = commands("docs/install.md", "Packages").replace("make deb\n", "")
    script = f"""cd /home/operator1; sudo() {{ "$@"; }}
        apt-get update -qq
        {install}
        apt-get install -y --no-install-recommends ./build-deb/lib*.deb gcc libc6-dev pkgconf jq
        {client_build}
        rm -r build-deb /var/cache/apt/archives/*.deb
        install -D -m 644 chat.gguf /srv/models/chat.gguf
        echo 'operator1 ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/operator1
        echo 127.0.0.1 localhost api.example nats.example $(cat /etc/hostname) >/etc/hosts"""
    follow(script, root, ["chroot", root], 1500, DEBIAN_FRONTEND="noninteractive", TMPDIR="/tmp")

    guide = commands("docs/deployment.md", "systemd", "A first model")
    output = boot(root, f"({guide}{UNDER_SYSTEMD})\n({PREAMBLE}{main_job})\n{REMOVAL}")
    assert tokens_generated(output) == [16, 4, 4, 4]
    assert len(re.findall(r"^reused [1-9]", output, re.M)) == 1


def test_llama_server_is_in_a_package_that_names_its_build(packages, tmp_path):
    (package,) = packages.glob("kvyard-llama-server_*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)
    (server,) = tmp_path.glob("usr/lib/*/kvyard/llama.cpp/llama-server")
    said = subprocess.check_output([server, "--version"], stderr=subprocess.STDOUT, text=True)
    build = re.search(r"^version: (.+)", said, re.M)[1]
    assert build in subprocess.check_output(["dpkg-deb", "--field", package], text=True)


def test_nats_server_is_in_a_package_that_kvyard_recommends(packages, tmp_path):
    if not (ROOT / ".deps/nats").exists():
        pytest.skip("the host's nats-server is recent enough")
    for pattern in ("kvyard-nats-server_*.deb", "kvyard_*.deb"):
        (package,) = packages.glob(pattern)
        subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)
    recommends = subprocess.check_output(["dpkg-deb", "--field", package, "Recommends"], text=True)
    assert recommends.startswith("kvyard-nats-server | ")
    report = subprocess.run([tmp_path / "usr/bin/kvyard", "doctor"], capture_output=True, text=True)
    assert re.search(r"^ok +nats-server .*/libexec/kvyard/nats/", report.stdout, re.M)


def test_all_packages_come_to_at_most_60_mb(packages):
    assert 0 < sum(package.stat().st_size for package in packages.glob("*.deb")) <= 60e6


def test_lintian_has_no_complaint(packages):
    subprocess.run(["lintian", "--fail-on", "error,warning", *packages.glob("*.deb")], check=True)
