"""`kvyard block` against a real cluster."""

import json
import os

import pytest
from cluster import wait_for
from link_reference import LAYOUT, LOGICAL, skv1

BENCH = ["bench", "blocks", "--size", "1MiB"]


@pytest.fixture(scope="module")
def cluster(up_for_module):
    return up_for_module(workers=2)


@pytest.fixture(scope="module")
def w1(cluster):
    return cluster.node("w1")["local_url"]


@pytest.fixture(scope="module")
def w2(cluster):
    return cluster.node("w2")["data_url"]


@pytest.fixture
def block(cluster):
    def run(verb, url, tokens, *more, key=None):
        arguments = ["block", verb, "--url", url, "--tokens", tokens, *more]
        return cluster.report(*arguments, check=False, key=key)

    return run


def test_a_put_is_found_and_got_as_skv1_on_both_workers(block, w1, w2, tmp_path):
    assert block("lookup", w1, "11,22") == {"status": "MISS_ABSENT", "generation": None}
    put = block("put", w1, "11,22")
    assert put["status"] == "OK"
    assert block("put", w1, "11,22") == put
    hit = put | {"status": "HIT"}
    assert block("lookup", w1, "11,22") == hit
    assert block("get", w1, "11,22", "--generation", put["generation"]) == hit
    assert block("get", f" {w1}/\r\n", " 11, 22\r\n") == hit

    wait_for(lambda: block("get", w2, "11,22")["status"] == "HIT", "the peer's pull")
    block("get", w2, "11,22", "--file", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == skv1([11, 22])


def test_a_file_comes_back_byte_for_byte_and_is_not_taken_for_skv1(block, w1, tmp_path):
    source, copy = tmp_path / "in é", tmp_path / "out"
    source.write_bytes(os.urandom(3_000_001))
    assert block("put", w1, "1", "--file", source, "--durable")["status"] == "OK"
    assert block("get", w1, "1", "--file", copy)["status"] == "HIT"
    assert copy.read_bytes() == source.read_bytes()
    assert block("get", w1, "1")["status"] == "INCOMPATIBLE"


def test_each_changed_field_gets_its_status_here_and_from_the_peer(block, w1, w2, tmp_path):
    generation = block("put", w1, "2")["generation"]
    misses = dict.fromkeys(LOGICAL[1:], "MISS_ABSENT") | dict.fromkeys(LAYOUT, "MISS_INCOMPATIBLE")
    wait_for(
        lambda: block("lookup", w2, "2", "--id", "abi=x")["status"] == "MISS_INCOMPATIBLE",
        "the directory",
    )
    for field, miss in misses.items():
        changed = ["--id", f"{field}=x", "--file", tmp_path / "out"]
        assert block("get", w1, "2", *changed)["status"] == miss
        assert block("get", w2, "2", *changed)["status"] == miss
        assert (
            block("get", w1, "2", *changed, "--generation", generation)["status"] == "INCOMPATIBLE"
        )
    assert not (tmp_path / "out").exists()


def test_another_tenant_learns_nothing(cluster, block, w1, w2):
    generation = block("put", w1, "3")["generation"]
    other = cluster.report("tenant", "add", "other")["api_key"]
    for url in w1, w2:
        wait_for(lambda u=url: block("lookup", u, "3", key=other)["status"] == "MISS_ABSENT", "key")
    assert block("get", w1, "3", "--generation", generation, key=other)["status"] == "UNAUTHORIZED"
    assert block("get", w1, "3", "--id", "tenant=default", key=other)["status"] == "UNAUTHORIZED"
    assert block("get", w1, "3", key="unknown")["status"] == "UNAUTHORIZED"
    assert block("get", w1, "3", "--id", "Tenant=Default")["status"] == "HIT"


def test_an_id_is_any_string(block, w1):
    values = ["a", "a ", "A", "a=b", "a,b\n%s", "模型", "a" * 4096]
    puts = [block("put", w1, "4", "--id", f"model={value}") for value in values]
    assert {put["status"] for put in puts} == {"OK"}
    assert len({put["generation"] for put in puts}) == len(values)


def test_the_engines_abi_is_refused(block, w1):
    assert block("put", w1, "5", "--id", "abi=kvyard-llama/1")["status"] == "UNAUTHORIZED"


def test_a_file_past_256_mib_is_refused_without_a_worker(block, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate((256 << 20) + 1)
    assert (
        block("put", f"unix://{tmp_path}/none", "6", "--file", file.name)["status"] == "TOO_LARGE"
    )


def test_only_a_lookups_plain_miss_is_no_error(cluster, w1, tmp_path):
    assert cluster.run("block", "lookup", "--url", w1, "--tokens", "7").stdout == "MISS_ABSENT\n"
    assert cluster.run("block", "get", "--url", w1, "--tokens", "7", check=False).returncode == 1
    nowhere = ["--url", f"unix://{tmp_path}/none", "--tokens", "7", "--json"]
    done = cluster.run("block", "lookup", *nowhere, check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "MISS_UNAVAILABLE")
    assert "no worker answers" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tokens", ""], "give the block's token ids"),
        (["--tokens", "1,,2"], "a token id is missing"),
        (["--tokens", "1,-2"], "'-2' is not a token id"),
        (["--tokens", "4294967296"], "is not a token id"),
        (["--tokens", ",".join("1" * 4097)], "at most 4096"),
        (["--id", "modle=x"], "no field 'modle'"),
        (["--id", "model"], "FIELD=VALUE"),
        (["--id", "model=" + "x" * 4097], "limit of 4096"),
        (["--url", "http://127.0.0.1:1"], "local_url or data_url"),
        (["--file", os.devnull], "is empty"),
        (["--file", "missing"], "cannot open missing"),
    ],
)
def test_bad_input_names_its_cause(cluster, w1, arguments, cause):
    done = cluster.run("block", "put", "--url", w1, "--tokens", "8", *arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_bench_blocks_measures_both_links(cluster, w1, w2):
    for url in (w1, w2):
        report = cluster.report(*BENCH, "--url", url, "--working-set", "4MiB")
        assert (report["size"], report["blocks"]) == (1 << 20, 4)
        for verb in "get", "put":
            slowest, fastest = report[f"{verb}_range"]
            assert 0 < slowest <= report[f"{verb}_gbps"] <= fastest
        assert 0 <= report["cpu_wait"] <= 1


def test_bench_blocks_shrinks_to_a_quota_and_names_a_refusal(cluster, w1):
    key = cluster.report("tenant", "add", "small", "--max-bytes", "3MiB")["api_key"]
    arguments = [*BENCH, "--url", w1, "--working-set", "8MiB"]
    assert cluster.report(*arguments, key=key)["blocks"] == 2
    refused = cluster.run(*arguments, key="kvy_unknown", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "UNAUTHORIZED" in refused.stderr
