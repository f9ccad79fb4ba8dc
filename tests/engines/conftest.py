"""The integration tests' fixtures (up, up_for_module, rig), for real engines from PyPI."""

import functools
import importlib
import subprocess
import sys

import pytest
from cluster import ROOT

# Not through the name `tests`, which an engine's dependency installs a package under.
sys.path += [str(ROOT / "tests"), str(ROOT / "tests/integration")]

from integration.conftest import *  # noqa: E402, F403


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A directory with the package from python/, which the environment itself lacks."""
    directory = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", directory, ROOT]
    subprocess.run(install, check=True)
    return directory


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(kind) is the directory of a model of vllm_rig.TINY_MODELS."""
    from vllm_rig import TINY_MODELS, write_text_model

    return functools.cache(
        lambda kind: write_text_model(tmp_path_factory.mktemp(kind), **TINY_MODELS[kind])
    )


@pytest.fixture(scope="module")
def package(site):
    sys.path.insert(0, str(site))
    yield importlib.import_module("kvyard")
    sys.path.remove(str(site))
