"""The simulation's share of `make test`. docs/simulation.md has the longer runs."""

import os
import subprocess
from pathlib import Path

import pytest
from mutants import MUTANTS, PROGRAM, ROOT, Mutant

SIM = Path(os.environ.get("TEST_BUILD", ROOT / "build-test")) / PROGRAM
BATCH = 50
SEEDS = 200


def simulate(*flags: str) -> str:
    done = subprocess.run([SIM, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("first", range(1, SEEDS, BATCH))
def test_every_check_holds(first: int) -> None:
    assert simulate(f"--from={first}", f"--seeds={BATCH}") == ""


def test_a_seed_replays_exactly_alone_or_after_another() -> None:
    first, second = (simulate(f"--from={seed}", "--trace=wire") for seed in (7, 8))
    assert first != second
    # Not `assert a == b`, whose report would compare megabytes.
    replays = simulate("--from=7", "--seeds=2", "--trace=wire") == first + second
    assert replays


def test_tracing_changes_nothing() -> None:
    counts = {
        subprocess.run(
            [SIM, "--from=7", f"--trace={level}"], capture_output=True, text=True
        ).stderr.split("\n", 1)[1]
        for level in ("off", "story", "wire")
    }
    assert len(counts) == 1


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.check)
def test_a_bug_can_still_be_planted(mutant: Mutant) -> None:
    assert mutant.source() != (ROOT / mutant.file).read_text()
