"""`kvyard bench trace`."""

import json
import subprocess

import pytest

CHAINS = [[1, 2, 3], [1, 2, 4], [9, 2, 3], [1, 2, 3]]
LINES = [json.dumps({"timestamp": 0, "hash_ids": chain}) for chain in CHAINS]


@pytest.fixture
def replay(kvyard, tmp_path):
    def replay(text, capacity=100):
        trace = tmp_path / "trace é.jsonl"
        trace.write_bytes(text.encode())
        command = [kvyard, "bench", "trace", trace, "--capacity-blocks", str(capacity), "--json"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return replay


def hit_rate(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["hit_rate"]


@pytest.mark.parametrize("text", ["\n".join(LINES), "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n"])
def test_only_each_requests_leading_hits_count(replay, text):
    assert hit_rate(replay(text)) == pytest.approx(5 / 12)


def test_the_capacity_is_in_blocks(replay):
    text = (json.dumps({"hash_ids": list(range(10))}) + "\n") * 2
    assert hit_rate(replay(text, capacity=7)) == pytest.approx(7 / 20)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "refers to no blocks"),
        (LINES[0] + "\nnonsense", "line 2: it is not JSON"),
        ('{"ids": [1]}', "line 1: it needs a list of integers"),
        ('{"hash_ids": [1, "2"]}', "line 1: it needs a list of integers"),
        (json.dumps({"hash_ids": [1] * 400_000}), "line 1: it is longer than the limit of 1 MiB"),
    ],
    ids=["empty", "not-json", "no-ids", "text-id", "long-line"],
)
def test_a_bad_trace_is_refused_with_its_cause(replay, text, cause):
    result = replay(text)
    assert result.returncode != 0 and not result.stdout
    assert cause in result.stderr


def test_a_capacity_of_zero_is_refused(replay):
    result = replay(LINES[0], capacity=0)
    assert result.returncode != 0 and "--capacity-blocks" in result.stderr
