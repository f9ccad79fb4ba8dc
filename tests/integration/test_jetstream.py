"""JetStream that is full, hung, wiped or gone, on the newest nats-server and on 2.9."""

import itertools
import json
import os
import re
import shutil
import subprocess
import urllib.error
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest
from cluster import Cluster, host_nats_server, nats_server, wait_for
from findings import Findings
from rig import Rig, free_ports, refusal

FULL, HUNG, LOST = "storage is full", "JetStream is not answering", "has lost records"


def version_of(server: str) -> tuple[int, ...]:
    said = subprocess.check_output([server, "--version"], text=True)
    return tuple(int(number) for number in re.findall(r"\d+", said)[:3])


@pytest.fixture(scope="module")
def newest(kvyard: Path) -> str:
    if version_of(nats_server(kvyard)) < (2, 10):
        pytest.skip("there is no nats-server 2.10 or later")
    return nats_server(kvyard)


@pytest.fixture(scope="module")
def old() -> str:
    if version_of(host_nats_server()) >= (2, 10):
        pytest.skip("the host has no nats-server 2.9")
    return host_nats_server()


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    """A tmpfs in a namespace of its own, which ends with the test."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=16m small disk && echo mounted && exec cat"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe) as holder:
        if not holder.stdout.readline():
            pytest.skip("user namespaces are not allowed")
        yield Path(f"/proc/{holder.pid}/cwd/disk")


def addresses(servers: int) -> list[str]:
    """For `kvyard init`."""
    api, *ports = (f"127.0.0.1:{port}" for port in free_ports(1 + 2 * servers))
    routes = ["--nats-route", ",".join(ports[servers:])] if servers > 1 else []
    return ["--frontend", api, "--nats", ",".join(ports[:servers]), *routes]


def load_one_of_two(rig: Rig) -> int:
    """Returns the pid of the engine of `m`. `cold` stays unloaded."""
    rig.add()
    rig.add("cold")
    return rig.ask()["pid"]


def doctor(cluster: Cluster, join: Path | None, admin: bool = False) -> Findings:
    flags = ["--join", join] if join else []
    if not admin:
        flags.append("--admin-key=")
    return Findings(cluster.run("doctor", "--json", *flags, check=False))


def readiness(cluster: Cluster) -> tuple[int, str]:
    """The status of /readyz, and its cause."""
    try:
        report = cluster.get("/readyz")
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"]["message"]
    assert report["status"] == ("degraded" if "cause" in report else "ok")
    return 200, report.get("cause", "")


def answers(rig: Rig) -> bool:
    with suppress(urllib.error.HTTPError):
        return bool(rig.ask())
    return False


def check_degraded(rig: Rig, engine: int, cause: str) -> None:
    """The loaded model answers, and all else names the cause."""
    cluster = rig.cluster
    wait_for(lambda: cause in readiness(cluster)[1], cause, 60)
    wait_for(lambda: answers(rig), "the worker to be heard", 60)
    assert readiness(cluster)[0] == 200 and rig.ask()["pid"] == engine
    status, error, headers = refusal(rig.ask, "cold")
    assert status == 503 and cause in error["message"] and headers["Retry-After"]
    assert cause in cluster.run("tenant", "add", "refused", check=False).stderr
    assert re.search(f"warn frontend: .*{cause}", cluster.log())


def check_heals(rig: Rig, engine: int) -> None:
    cluster = rig.cluster
    wait_for(lambda: readiness(cluster) == (200, "") and answers(rig), "JetStream to work", 120)
    cluster.run("tenant", "add", "later")
    assert rig.ask()["pid"] == engine and rig.ask("cold")["pid"] != engine


def stop_server(rig: Rig, name: str) -> None:
    rig.servers[name].kill()
    rig.servers[name].wait(60)


@pytest.mark.parametrize("server", ["newest", "old"])
def test_a_full_disk_stops_only_changes_until_nats_is_restarted(
    rig: Rig, small_disk: Path, server: str, request: pytest.FixtureRequest
) -> None:
    rig.nats_server = request.getfixturevalue(server)
    data = rig.directory / "site/nats1/nats"
    cluster = rig.init(*addresses(1), written=lambda _: data.symlink_to(small_disk))
    request.addfinalizer(rig.servers["nats1"].kill)  # 2.9 no longer heeds SIGTERM
    worker, _ = rig.enlist("a")
    engine = load_one_of_two(rig)
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(16 << 20))
    names = (f"t{number}" for number in itertools.count())
    added = list(
        itertools.takewhile(
            lambda name: cluster.run("tenant", "add", name, check=False).returncode == 0, names
        )
    )
    # 2.9 only hangs. The versions between have not been tried.
    says_why = version_of(rig.nats_server) >= (2, 15)
    cause = FULL if says_why else "full"
    check_degraded(rig, engine, cause)
    assert cause in doctor(cluster, worker).of("jetstream", "problem")
    assert cause in doctor(cluster, None, admin=True).of("jetstream", "problem")
    seen = doctor(cluster, cluster.directory / "frontend.join").of("jetstream", "problem")
    assert ("no space left" if says_why else "full") in seen

    (small_disk / "filler").unlink()
    stop_server(rig, "nats1")
    rig.start_server("nats1")
    check_heals(rig, engine)
    assert set(added) <= {tenant["name"] for tenant in cluster.report("tenant", "ls")}


def test_three_servers_with_no_majority_stop_only_changes(rig: Rig, newest: str) -> None:
    rig.nats_server = newest
    cluster = rig.init(*addresses(3))
    rig.enlist("a")
    engine = load_one_of_two(rig)
    for name in ("nats2", "nats3"):
        stop_server(rig, name)
    check_degraded(rig, engine, HUNG)
    findings = doctor(cluster, cluster.directory / "frontend.join")
    assert findings.of("nats", "problem").count("cannot reach") == 2
    assert HUNG in findings.of("jetstream", "problem")
    rig.start_server("nats2")
    check_heals(rig, engine)


def test_three_servers_go_from_2_9_to_the_newest_one_at_a_time(
    rig: Rig, old: str, newest: str
) -> None:
    rig.nats_server = old
    cluster = rig.init(*addresses(3))
    rig.nats_server = newest
    for number, name in enumerate(["nats1", "nats2", "nats3"]):
        rig.servers[name].terminate()
        rig.servers[name].wait(60)
        rig.start_server(name)
        change = ["tenant", "set", "default", f"--max-pins={100 + number}"]
        wait_for(lambda c=change: cluster.run(*c, check=False).returncode == 0, name, 120)
    join = cluster.directory / "frontend.join"
    wait_for(
        lambda: (
            sum(
                (c["check"], c["status"]) == ("jetstream", "ok")
                for c in doctor(cluster, join).checks
            )
            == 3
        ),
        "every server to be well",
        120,
    )
    assert doctor(cluster, join).of("nats-server", "ok").count("is version") == 3
    url = rig.second_frontend()
    assert cluster.report("tenant", "ls", "--url", url)[0]["max_pins"] == 102


def test_a_wiped_jetstream_is_named_by_a_frontend_that_runs_or_starts(rig: Rig) -> None:
    cluster = rig.start()
    join = cluster.directory / "frontend.join"
    engine = load_one_of_two(rig)
    rig.kill("nats")
    shutil.rmtree(cluster.directory / "nats")
    rig.restart("nats")
    check_degraded(rig, engine, LOST)

    rig.kill("frontend")
    assert LOST in doctor(cluster, join).of("jetstream", "problem")
    refused = cluster.run("frontend", "--join", join, check=False)
    assert refused.returncode == 1 and LOST in refused.stderr and "high-water" in refused.stderr

    # As on a new host: only the worker remembers.
    (cluster.directory / "frontend/high-water").unlink()
    rig.restart("frontend")
    wait_for(lambda: LOST in readiness(cluster)[1], "the worker's word")
    assert "node w1 has seen revision" in cluster.log()


def test_requests_are_refused_with_the_cause_while_nats_is_down(rig: Rig) -> None:
    cluster = rig.start(load_wait="1h")
    engine = load_one_of_two(rig)
    rig.kill("nats")
    wait_for(lambda: readiness(cluster)[0] == 503, "/readyz to fail")
    for model in ("m", "cold"):
        status, error, headers = refusal(rig.ask, model)
        assert status == 503 and headers["Retry-After"]
        assert "lost its connection to NATS" in error["message"]
    assert "nothing was heard" not in cluster.log()
    rig.restart("nats")
    check_heals(rig, engine)


@pytest.mark.parametrize(("pattern", "keep"), [("meta.inf", 0), ("*.blk", -20), ("*.blk", 0)])
def test_up_never_starts_without_records_that_a_power_cut_has_torn(
    rig: Rig, pattern: str, keep: int
) -> None:
    cluster = rig.start(workers=0)
    cluster.run("tenant", "add", "last")
    cluster.stop()
    files = list((cluster.directory / "nats").rglob(pattern))
    assert files
    for file in files:
        os.truncate(file, keep and file.stat().st_size + keep)
    try:
        cluster.start()
    except RuntimeError:
        assert re.search(f"{LOST}.*docs/backup.md", cluster.log())
    else:  # a recent server finds the messages again
        assert pattern == "meta.inf"
        assert {each["name"] for each in cluster.report("tenant", "ls")} == {"default", "last"}


def test_up_runs_the_newest_server_and_has_it_sync(rig: Rig, newest: str) -> None:
    cluster = rig.start(workers=0)
    assert Path(f"/proc/{rig.member_pid('nats')}/exe").samefile(newest)
    join = cluster.directory / "frontend.join"
    findings = doctor(cluster, join)
    assert findings.of("jetstream", "ok")
    assert [c["status"] for c in findings.checks if c["check"] == "nats-server"] == ["ok"]

    # As `kvyard init` of 0.1.0 wrote it.
    config = cluster.directory / "nats.conf"
    config.write_text(re.sub(".*sync_interval.*\n", "", config.read_text()))
    rig.kill("nats")
    rig.restart("nats")
    wait_for(lambda: readiness(cluster) == (200, ""), "NATS")
    assert "sync_interval: always" in doctor(cluster, join).of("nats-server", "warning")


def test_2_9_serves_with_a_warning_and_the_newest_takes_over_its_files(
    rig: Rig, old: str, newest: str
) -> None:
    cluster = rig.start(nats_server=old)
    rig.add()
    assert rig.ask()["node"] == "w1"
    assert "version 2.9." in doctor(cluster, cluster.directory / "w1.join").of(
        "nats-server", "warning"
    )
    local = Findings(cluster.run("doctor", "--json", "--nats-server", old, check=False))
    assert "a power cut" in local.of("nats-server", "warning")
    cluster.stop()
    cluster.settings["KVYARD_NATS_SERVER"] = newest
    cluster.start()
    assert rig.ask()["node"] == "w1"


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("./gone", "there is no program ./gone"),
        ("/bin/false", "exited with status 1"),
        ("true", "names no version"),
    ],
)
def test_a_wrong_nats_server_is_named(
    kvyard: Path, tmp_path: Path, server: str, cause: str
) -> None:
    command = [kvyard, "up", "--dir", "cluster", "--nats-server", server]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and cause in done.stderr and "KVYARD_NATS_SERVER" in done.stderr
