"""Clusters from `kvyard init`: TLS, port-forwards, three servers, and someone else's NATS."""

import json
import re
import shutil
import ssl
import subprocess

import pytest
from cluster import ROOT, wait_for
from cryptography import x509
from rig import free_ports, refusal
from staging_rig import Relay


def test_a_node_joins_over_tls_through_port_forwards(rig):
    nats, api, data = (f"127.0.0.1:{port}" for port in free_ports(3))
    forwards = [Relay(), Relay()]
    for forward, target in zip(forwards, (nats, data), strict=True):
        forward.target = target
    outside = [forward.address.replace("127.0.0.1", "localhost") for forward in forwards]
    cluster = rig.init(
        "--encryption=always", "--frontend", api, "--nats", outside[0], "--nats-listen", nats
    )
    join, _ = rig.enlist("far", "--advertise", outside[1].upper(), "--data-listen", data)
    rig.enlist("near")
    assert json.loads(join.read_text())["nats_url"] == f"tls://{outside[0]}"
    assert cluster.node("far")["data_url"] == f"tls://{outside[1]}"
    assert cluster.node("near")["data_url"].startswith("tls://near@127.0.0.1:")
    for verb, node, status in [("put", "far", "OK"), ("get", "near", "HIT")]:
        place = ["--url", cluster.node(node)["data_url"], "--tokens", "1,2"]
        assert cluster.report("block", verb, *place)["status"] == status
    rig.add()
    assert rig.ask(node="far")["node"] == "far"


def test_three_servers_keep_serving_and_revoking_without_any_one(rig):
    ports = [f"127.0.0.1:{port}" for port in free_ports(7)]
    cluster = rig.init(
        "--encryption=always",
        *("--frontend", ports[0], "--nats", ",".join(ports[1:4])),
        *("--nats-route", ",".join(ports[4:])),
    )
    rig.enlist("a")
    join, _ = rig.enlist("b")
    rig.add()

    def works(*command):
        return cluster.run(*command, check=False).returncode == 0

    for number, name in enumerate(["nats1", "nats2", "nats3"]):
        rig.servers[name].kill()
        wait_for(lambda n=number: works("tenant", "set", "default", f"--max-pins={n}"), name, 120)
        if number == 0:
            wait_for(lambda: works("node", "rm", "b") or "b" not in rig.names(), "the removal", 60)
        wait_for(lambda: works("model", "load", "m", "--node", "a"), "a to answer", 60)
        rig.start_server(name)
    only_first = ["--nats-url", f"tls://{ports[1]}"]
    refused = cluster.run("worker", "--join", join, *only_first, check=False)
    assert "the node was removed" in refused.stderr
    assert cluster.report("tenant", "ls")[0]["max_pins"] == 2


def test_a_server_of_three_that_lost_its_disk_copies_records_and_revocations(rig, tmp_path):
    ports = [f"127.0.0.1:{port}" for port in free_ports(7)]
    servers = ["--nats", ",".join(ports[1:4]), "--nats-route", ",".join(ports[4:])]
    cluster = rig.init("--frontend", ports[0], *servers)
    cluster.run("node", "add", "a", "--output", tmp_path / "a.join")
    assert cluster.report("node", "rm", "a")["revoked_in_nats"]
    rig.servers["nats1"].kill()
    rig.servers["nats1"].wait(60)
    data = cluster.directory / "nats1/nats"
    shutil.rmtree(data)
    rig.start_server("nats1")
    wait_for(
        lambda: any(
            b"default" in block.read_bytes() for block in data.glob("**/KV_kvyard/**/*.blk")
        ),
        "the copy",
        120,
    )
    rig.servers["nats2"].kill()
    change = ["tenant", "set", "default", "--max-pins=99"]
    wait_for(lambda: cluster.run(*change, check=False).returncode == 0, "a majority", 120)
    worker = ["worker", "--join", tmp_path / "a.join", "--nats-url", f"nats://{ports[1]}"]
    assert "the node was removed" in cluster.run(*worker, check=False).stderr


def test_up_serves_every_address_under_the_names_that_it_is_given(rig):
    port = free_ports(1)[0]
    cluster = rig.start(workers=0, listen=f"0.0.0.0:{port}")
    other = ["node", "ls", "--url", f"https://127.0.0.2:{port}"]
    assert "give --advertise" in cluster.log()
    assert "--advertise" in cluster.run(*other, check=False).stderr
    cluster.stop()
    cluster.settings["KVYARD_ADVERTISE"] = "127.0.0.2"
    cluster.start()
    assert cluster.report(*other) == [] and cluster.log().count("give --advertise") == 1
    example = re.search("^curl .*", (ROOT / "docs/admin-api.md").read_text(), re.M)[0]
    command = f'{example} --noproxy "*" --cacert "$KVYARD_CA"'
    reply = subprocess.check_output(["sh", "-c", command], env=cluster.environment())
    assert json.loads(reply)["result"]["name"] == "acme"


def test_a_nats_deployment_that_exists_takes_the_users_that_kvyard_prints(rig, tmp_path):
    nats, api = (f"127.0.0.1:{port}" for port in free_ports(2))
    users = []

    def admit(report):
        users.append(report["nats_user"])
        config = {
            "listen": nats,
            "jetstream": {"store_dir": "."},
            "authorization": {"users": users},
        }
        (tmp_path / "site/own").mkdir(exist_ok=True)
        (tmp_path / "site/own/nats.conf").write_text(json.dumps(config))
        if "own" in rig.servers:
            rig.servers["own"].terminate()
            rig.servers["own"].wait(60)
        rig.start_server("own")

    cluster = rig.init("--frontend", api, "--nats-url", f" NATS://{nats}/ ", written=admit)
    admit(cluster.report("node", "add", "a", "--output", tmp_path / "a.join"))
    rig.join(tmp_path / "a.join")
    rig.add()
    assert rig.ask()["node"] == "a"
    assert users[1]["nkey"] in cluster.run("node", "rm", "a").stdout
    assert refusal(rig.ask)[0] == 503


def test_creds_files_take_the_place_of_made_up_users(rig, tmp_path):
    lender = rig.start(workers=0)
    lender.run("node", "add", "a", "--output", tmp_path / "lent.join")
    for name, source in [("f", lender.directory / "frontend.join"), ("a", tmp_path / "lent.join")]:
        join = json.loads(source.read_text())
        (tmp_path / f"{name}.creds").write_text(
            f"-----BEGIN NATS USER JWT-----\n{join['nats_jwt']}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{join['nats_seed']}\n"
            "------END USER NKEY SEED------\n",
            newline="\r\n",
        )
    lender.run("tenant", "rm", "default")
    rig.kill("frontend")
    api = ["--frontend", f"127.0.0.1:{free_ports(1)[0]}", "--nats-url", rig.nats_url()]
    cluster = rig.init(*api, "--nats-creds", tmp_path / "f.creds")
    added = ["--replace", "--output", tmp_path / "a.join", "--nats-creds", tmp_path / "a.creds"]
    assert "nats_user" not in cluster.report("node", "add", "a", *added)
    rig.join(tmp_path / "a.join")


def certificate_at(rig, address):
    with rig.tls_socket(address) as link:
        return x509.load_der_x509_certificate(link.getpeercert(binary_form=True))


def test_certificates_are_renewed_while_members_run(rig):
    cluster = rig.start(encryption="always", certificate_lifetime="9s")
    for address in map(rig.address, ("frontend", "w1")):
        first = certificate_at(rig, address).not_valid_after_utc
        wait_for(
            lambda a=address, f=first: certificate_at(rig, a).not_valid_after_utc > f, "a renewal"
        )
    place = ["--url", cluster.node("w1")["data_url"], "--tokens", "1"]
    assert cluster.report("block", "put", *place)["status"] == "OK"


def test_a_wrong_clock_is_named(rig, tmp_path):
    cluster = rig.start(workers=0, encryption="always")
    cluster.run("node", "add", "a", "--output", tmp_path / "a.join")
    env = cluster.environment() | {"ASAN_OPTIONS": "verify_asan_link_order=0"}
    env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    for command in (["worker", "--join", tmp_path / "a.join"], ["node", "ls"]):
        late = ["faketime", "2001-01-01", cluster.program, *command]
        done = subprocess.run(late, env=env, capture_output=True, text=True, timeout=100)
        assert done.returncode == 1 and "check this host's clock" in done.stderr


def test_the_api_shows_a_certificate_of_the_operator(rig, tmp_path):
    rig.start(workers=0)
    files = [tmp_path / "own.pem", tmp_path / "own.key"]
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    url = rig.second_frontend("--tls-cert", files[0], "--tls-key", files[1])
    assert rig.cluster.report("node", "ls", "--url", url, "--ca", files[0]) == []
    assert "KVYARD_CA" in rig.cluster.run("node", "ls", "--url", url, check=False).stderr
    with pytest.raises(ssl.SSLCertVerificationError):
        rig.tls_socket(url.removeprefix("https://"))


def test_off_loopback_everything_is_encrypted_unless_that_is_turned_off(kvyard, tmp_path):
    def init(*flags):
        shutil.rmtree(tmp_path / "c", ignore_errors=True)
        servers = ["--nats", "n1.example, N2.example,[2001:db8::3]:4333"]
        command = [kvyard, "init", "--dir", tmp_path / "c", "--frontend", "api.example", *servers]
        report = json.loads(subprocess.check_output([*command, "--json", *flags]))
        config = (tmp_path / "c/nats3/nats.conf").read_text()
        config = json.loads(re.sub(r"jetstream {.*?}", "", config, flags=re.S))
        join = json.loads((tmp_path / "c/frontend.join").read_text())
        return report["url"], join["nats_url"], "tls" in config, "tls" in config["cluster"]

    servers = "{0}://n1.example:4222,{0}://n2.example:4222,{0}://[2001:db8::3]:4333"
    assert init() == ("https://api.example:8080", servers.format("tls"), True, True)
    plain = ("http://api.example:8080", servers.format("nats"), False, False)
    assert init("--encryption", "Never") == plain


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--nats", "a,b"], "one --nats or three"),
        (["--nats", "a,b,A"], "twice"),
        (["--frontend", "0.0.0.0:80"], "that others dial"),
        (["--nats", "a:99999"], "not an address"),
        (["--nats", "a", "--nats-url", "tls://b"], "give one of them"),
        (["--nats-url", "nats://n.example"], "--encryption never"),
        (["--nats-url", "tls://n.example", "--nats-creds", __file__], "JWT and seed"),
        (["--encryption", "off"], "auto, always or never"),
    ],
)
def test_a_mistake_in_init_is_named(kvyard, tmp_path, flags, cause):
    command = [kvyard, "init", "--dir", tmp_path, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and cause in done.stderr and not list(tmp_path.iterdir())


def test_credentials_are_never_overwritten(kvyard, tmp_path):
    subprocess.run([kvyard, "init", "--dir", tmp_path], check=True, capture_output=True)
    before = (tmp_path / "frontend.join").read_text()
    for command in ("init", "up"):
        done = subprocess.run([kvyard, command, "--dir", tmp_path], capture_output=True, text=True)
        assert done.returncode == 1 and "another --dir" in done.stderr
    assert (tmp_path / "frontend.join").read_text() == before
