"""What `model add` makes of the files and folders that people download."""

import gzip
import json
import os
import shutil

import gguf
import pytest
from cluster import ROOT
from engine_rig import add
from models import write_architecture, write_projector
from rig import COMMAND
from tiny_model import save, write_adapter, write_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"
RELEASE = ROOT / ".deps/release-0.1.0/kvyard"
SAFETENSORS = (2).to_bytes(8, "little") + b"{}"


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module):
    return up_for_module(workers=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


def refusal_of(cluster, path, *flags):
    done = cluster.run("model", "add", "bad", path, *flags, check=False)
    assert done.returncode != 0
    assert "bad" not in [listed["name"] for listed in cluster.report("model", "ls")]
    return done.stderr


def write_companion(path, architecture, kind):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(kind)
    save(writer)


def test_a_failed_download_is_refused_as_what_it_is(cluster, model, tmp_path):
    whole, path = model.read_bytes(), tmp_path / "m.gguf"
    third = len(whole) // 3
    for content, cause in [
        (b"", "it is empty"),
        (b"<!doctype html>401", "web page"),
        (LFS_POINTER, "git lfs pull"),
        (gzip.compress(whole), "gzip"),
        (whole[:-1], "cut short"),
        (whole[:third] + bytes(third) + whole[2 * third :], "unfinished download"),
    ]:
        path.write_bytes(content)
        said = refusal_of(cluster, path)
        assert cause in said and str(path) in said
    path.write_bytes(whole[: len(whole) // 2])
    os.truncate(path, len(whole))
    assert "unfinished download" in refusal_of(cluster, path)
    first = shutil.copy(model, tmp_path / "m-00001-of-00002.gguf")
    assert "m-00002-of-00002.gguf" in refusal_of(cluster, first)


def test_safetensors_are_refused_with_the_commands_that_serve_or_convert_them(cluster, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(SAFETENSORS)
    for path in (tmp_path, tmp_path / "model.safetensors"):
        said = refusal_of(cluster, path)
        assert f"kvyard model add NAME '{tmp_path}' --exec 'vllm serve {{path}} " in said
        assert f"convert_hf_to_gguf.py '{tmp_path}'" in said
    cluster.run("model", "add", "served", tmp_path, "--exec", COMMAND)


def test_options_that_the_engine_would_refuse_are_refused(cluster, model, tmp_path):
    projector = write_projector(tmp_path / "eyes.gguf")
    adapter = write_adapter(tmp_path / "lora.gguf")
    assert "is a projector" in refusal_of(cluster, projector)
    assert "not a LoRA" in refusal_of(cluster, model, "--adapter", projector)
    assert "another kind of GGUF" in refusal_of(cluster, model, "--mmproj", adapter)
    short = write_architecture(tmp_path / "gpt2.gguf", "gpt2", context=256)
    assert "lower --context" in refusal_of(cluster, short, "--context", "512")
    add(cluster, "whole", model, "--adapter", adapter, "--mmproj", projector)


def test_a_folders_one_model_is_served_and_two_are_named(cluster, model, tmp_path):
    shutil.copy(model, tmp_path / "mmproj-imatrix-Q8_0.gguf")
    write_companion(tmp_path / "a.gguf", "clip", "mmproj")
    write_companion(tmp_path / "b.gguf", "none", "imatrix")
    write_companion(tmp_path / "c.gguf", "gemma4-assistant", "model")
    write_adapter(tmp_path / "d.gguf")
    add(cluster, "folder", tmp_path)
    body = {"model": "folder", "prompt": "Hi", "max_tokens": 2}
    with cluster.post("/v1/completions", body) as reply:
        assert json.load(reply)["usage"]["completion_tokens"] == 2
    shutil.copy(model, tmp_path / "pet-Q4_K_M.gguf")
    assert "(mmproj-imatrix-Q8_0.gguf, pet-Q4_K_M.gguf): name one" in refusal_of(cluster, tmp_path)


def test_another_engine_program_gets_any_file(rig):
    rig.start()
    rig.add()
    assert rig.ask()["pid"]


def test_the_context_length_comes_from_the_files(cluster, tmp_path):
    def context_of(name, path, *flags):
        return cluster.report("model", "add", name, path, *flags).get("context_length")

    path = write_architecture(tmp_path / "m.gguf", "llama", context=3000)
    assert context_of("own", path) == context_of("run", path, "--exec", COMMAND) == 3000
    assert context_of("given", path, "--context", "512") == 512
    (folder := tmp_path / "folder").mkdir()
    key = "max_position_embeddings"
    for config, context in [
        ({key: 4096}, 4096),
        ({key: 77, "text_config": {key: 8192}}, 8192),
        ({key: -1}, None),
        ([], None),
    ]:
        (folder / "config.json").write_text(json.dumps(config))
        assert context_of("configured", folder, "--exec", COMMAND) == context


@pytest.mark.skipif(not RELEASE.exists(), reason="0.1.0 is not built")
def test_learning_the_context_length_makes_no_new_revision(up, kvyard, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "config.json").write_text('{"max_position_embeddings": 4096}')
    command = ["model", "add", "m", folder, "--exec", COMMAND]
    cluster = up(workers=1, program=RELEASE)
    cluster.run(*command)
    cluster.stop()
    cluster.program = kvyard
    cluster.start()
    assert cluster.report(*command)["context_length"] == 4096
    assert "no earlier revision" in cluster.run("model", "rollback", "m", check=False).stderr
