"""`kvyard budget` against the load contract."""

import json
import os
import subprocess

import pytest

GIB = 1 << 30
OURS = "KVYARD_MODEL_LOAD_TIMEOUT"
THEIRS = "LOCALAI_NATS_MODEL_LOAD_TIMEOUT"
FLAG = "--model-load-timeout"


@pytest.fixture
def run(kvyard, tmp_path):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KVYARD_", "LOCALAI_"))
    }

    def run(*arguments, **variables):
        return subprocess.run(
            [kvyard, "budget", *arguments],
            env=inherited | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return run


@pytest.fixture
def budget(run):
    def budget(*arguments, **variables):
        result = run(*arguments, "--json", **variables)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return budget


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


def assert_refused(result, *causes):
    assert result.returncode > 0
    assert result.stdout == ""
    assert "Sanitizer" not in result.stderr
    for cause in causes:
        assert cause in result.stderr


@pytest.mark.parametrize(
    ("gib", "seconds"),
    [(1.5, 330), (2, 340), (70, 1700), (600, 12300), (1065, 21600), (8000, 21600)],
)
def test_a_size_and_a_file_of_that_size_get_the_contracts_budget(budget, tmp_path, gib, seconds):
    expected = {"bytes": int(gib * GIB), "budget_ms": seconds * 1000, "source": "size"}
    assert budget("--size", f"{gib}GiB") == expected
    assert budget(sparse(tmp_path / "model.gguf", int(gib * GIB))) == expected


def test_the_largest_size_does_not_overflow(budget):
    largest = 2**64 - 1
    assert budget("--size", str(largest)) == {
        "bytes": largest,
        "budget_ms": 21_600_000,
        "source": "size",
    }


def test_nothing_to_measure_gets_five_minutes(budget):
    assert budget("--size", "0") == {"bytes": 0, "budget_ms": 300_000, "source": "default"}


def test_shards_snapshots_and_companions_are_summed_with_each_file_once(budget, tmp_path):
    for number in (1, 2):
        blob = sparse(tmp_path / "hub/blobs" / str(number), 30 * GIB)
        link = tmp_path / f"hub/snapshots/é 1/m-0000{number}-of-00002.gguf"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob)
    adapter = sparse(tmp_path / "lora.gguf", 10 * GIB)

    assert budget(link)["bytes"] == 60 * GIB
    assert budget("hub/snapshots/é 1/", link, adapter, "lora.gguf")["budget_ms"] == 1_700_000


def test_the_text_form_gives_the_budget_and_its_origin(run):
    assert run("--size", "70GiB").stdout == "28m20s (5m + 20s/GiB for 70 GiB)\n"


@pytest.mark.parametrize("variable", [OURS, THEIRS])
@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("90s", 90),
        ("45m", 2700),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("48h", 172800),
        (" 45m\r", 2700),
    ],
)
def test_an_override_wins_outright(budget, variable, value, seconds):
    assert budget("--size", "70GiB", **{variable: value}) == {
        "bytes": 70 * GIB,
        "budget_ms": seconds * 1000,
        "source": "override",
    }


def test_the_flag_beats_our_variable_which_beats_localais(budget):
    both = {OURS: "2s", THEIRS: "3s"}
    assert budget("--size", "2GiB", FLAG, "1s", **both)["budget_ms"] == 1000
    assert budget("--size", "2GiB", **both)["budget_ms"] == 2000
    assert budget("--size", "2GiB", **{OURS: "", THEIRS: "3s"})["budget_ms"] == 3000
    assert budget("--size", "2GiB", **{OURS: "0", THEIRS: "3s"})["source"] == "size"
    assert budget("--size", "2GiB", FLAG, "0", **both)["source"] == "size"


@pytest.mark.parametrize("variable", [OURS, THEIRS])
@pytest.mark.parametrize("value", ["", "0", "0s"])
def test_empty_or_zero_derives(budget, variable, value):
    assert budget("--size", "2GiB", **{variable: value})["budget_ms"] == 340_000


@pytest.mark.parametrize("value", ["45mins", "-1s", "30", "1e3s", "2562048h"])
def test_a_bad_override_names_its_setting_and_shows_a_valid_value(run, value):
    for variable in (OURS, THEIRS):
        assert_refused(run("--size", "1", **{variable: value}), variable, value, "1h30m")
    assert_refused(run("--size", "1", f"{FLAG}={value}"), FLAG, value, "1h30m")


@pytest.mark.parametrize("size", ["16EiB", "-1", "70 gigs", "1.5"])
def test_a_bad_size_is_refused(run, size):
    assert_refused(run(f"--size={size}"), "--size", size)


def test_it_takes_paths_or_a_size_but_not_both(run):
    assert_refused(run(), "--size")
    assert_refused(run("model.gguf", "--size", "1"), "--size")


def test_a_path_that_does_not_exist_is_an_error_not_a_default(run):
    assert_refused(run("modle.gguf", "--json"), "modle.gguf does not exist")
