"""Fixtures that run the real programs, built with sanitizers."""

import os
import re
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from cluster import ROOT, Cluster
from engine_rig import Engine
from rig import Rig

BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "build-test")).resolve()
PINNED_SERVER = ROOT / ".deps/llama/bin/llama-server"
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:|Assertion .* failed")

os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")
os.environ.setdefault(
    "LSAN_OPTIONS", f"suppressions='{ROOT}/tests/support/leaks.supp':print_suppressions=0"
)


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def kvyard():
    return BUILD / "kvyard"


@pytest.fixture(scope="session")
def needs_engine():
    if not (BUILD / "kvyard-engine-llama").exists():
        pytest.skip("built without the engine")


@pytest.fixture(scope="session")
def current_server(needs_engine):
    listing = subprocess.check_output([BUILD / "kvyard-engine-llama", "--devices"], text=True)
    return re.match(r"server (.*llama-server\S*) ", listing)[1]


@pytest.fixture(scope="session", params=["current", "b9222"])
def server(request, current_server):
    """Each llama-server that the tests run on: the one that kvyard finds, and a pinned old one."""
    if request.param == "current":
        return current_server
    if not PINNED_SERVER.exists():
        pytest.skip("conda-forge's llama.cpp is not installed")
    return str(PINNED_SERVER)


@pytest.fixture(scope="module")
def start(needs_engine, tmp_path_factory):
    """start(model, *flags, VARIABLE=value) runs an engine on its own, until the module ends."""
    with ExitStack() as engines:

        def start(model, *flags, program=BUILD / "kvyard-engine-llama", **variables):
            directory = tmp_path_factory.mktemp("engine") / "run"
            engine = Engine(program, directory, model, *flags, **variables)
            return engines.enter_context(closing(engine))

        yield start


@contextmanager
def clusters_under(root):
    started = []

    def start(workers=2, program=BUILD / "kvyard", **settings):
        # Copies that appear by themselves would race with tests of where blocks come from.
        settings = {"second_copy_percent": 0} | settings
        variables = {f"KVYARD_{name.upper()}": str(value) for name, value in settings.items()}
        started.append(Cluster(program, root / f"cluster{len(started)}", workers, variables))
        return started[-1].start()

    try:
        yield start
    finally:
        for cluster in started:
            cluster.stop()
    for cluster in started:
        assert not SANITIZER_REPORT.search(cluster.log()), cluster.log()


@pytest.fixture
def up(tmp_path):
    """up(workers=1, ram_budget="8MiB") starts a cluster for one test."""
    with clusters_under(tmp_path) as start:
        yield start


@pytest.fixture(scope="module")
def up_for_module(tmp_path_factory):
    with clusters_under(tmp_path_factory.mktemp("module")) as start:
        yield start


@pytest.fixture
def rig(up, build, tmp_path, monkeypatch):
    made = Rig(up, build, tmp_path, monkeypatch)
    yield made
    made.finish()
    if made.founded:
        assert not SANITIZER_REPORT.search(made.founded.log()), made.founded.log()
