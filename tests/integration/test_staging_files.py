"""Checkpoints as people have them, from `model add` to the engine."""

import json
import os
import signal

from staging_rig import CHUNK, counters, engine_path, overwrite, random_file
from tiny_model import write_adapter, write_model

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def snapshot_in(cache):
    snapshot = cache / "models--acme--tiny" / "snapshots" / "0123abcd"
    names = {"model.safetensors": CHUNK + 1, "config.json": 20, "tokenizer/词 汇.txt": 300}
    for seed, (name, size) in enumerate(names.items()):
        blob = random_file(snapshot.parents[1] / "blobs" / f"{seed:040x}", size, seed)
        link = snapshot / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot


def test_a_split_gguf_answers_as_the_whole_file_does(needs_engine, up, tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    whole = write_model(folder / "whole.gguf")
    write_model(folder / "模型 1.gguf", tensors_per_shard=8)
    shards = sorted(folder.glob("模型*"))
    adapter = write_adapter(folder / "lo ra.gguf")
    assert len(shards) == 3

    def answer(cluster, name, path):
        cluster.run("model", "add", name, path, "--adapter", adapter)
        body = {"model": name, "prompt": "Hello", "max_tokens": 12, "temperature": 0}
        with cluster.post("/v1/completions", body) as reply:
            return json.load(reply)["choices"][0]["text"]

    copying, sharing = up(workers=1), up(workers=1, shared_roots=folder)
    expected = answer(copying, "whole", whole)
    assert len(expected) == 12
    assert answer(copying, "split", shards[1]) == expected
    assert answer(sharing, "split", shards[1]) == expected
    assert sharing.node("w1")["staging"]["sent_by_frontend"] == 0


def test_a_hugging_face_snapshot_is_staged_under_its_links_names(rig, tmp_path):
    snapshot = snapshot_in(tmp_path / "hub cache")
    cluster = rig.start(model_roots=tmp_path / "hub cache")
    cluster.run("model", "add", "m", f"{snapshot}/")
    staged = engine_path(rig)
    assert staged.is_relative_to(cluster.directory / "w1")
    assert contents(staged) == contents(snapshot)
    assert not any(path.is_symlink() for path in staged.rglob("*"))


def test_what_cannot_be_staged_is_refused_by_name(rig, tmp_path):
    root = tmp_path / "models"
    outside = random_file(tmp_path / "private.bin", 10)
    for name in "pointer", "dangling", "loop", "escape":
        random_file(root / name / "config.json", 10)
    (root / "pointer/poids é.bin").write_text(LFS_POINTER)
    (root / "dangling/w").symlink_to("nowhere")
    (root / "loop/w").symlink_to("w")
    (root / "escape/w").symlink_to(outside)
    cluster = rig.start(workers=0, model_roots=root)

    for path, cause in {
        root / "pointer": "poids é.bin is a Git LFS pointer",
        root / "dangling": "dangling/w is a dangling symlink",
        root / "loop": "loop/w is a symlink loop",
        root / "escape": "private.bin is outside the model roots",
        outside: "private.bin is outside the model roots",
    }.items():
        done = cluster.run("model", "add", "m", path, check=False)
        assert done.returncode != 0 and cause in done.stderr
    assert cluster.report("model", "ls") == []


def test_a_worker_uses_in_place_only_what_lies_under_its_shared_roots(rig, tmp_path):
    snapshot = snapshot_in(tmp_path / "shared")
    elsewhere = random_file(tmp_path / "elsewhere.bin", 100)
    cluster = rig.start(shared_roots=f"/nowhere: {tmp_path}/shared/", checkpoint_budget="1MiB")
    cluster.run("model", "add", "m", snapshot)
    cluster.run("model", "add", "other", elsewhere)

    assert engine_path(rig) == snapshot
    assert counters(rig)["sent_by_frontend"] == 0
    assert list(cluster.directory.glob("w1/checkpoints/hashes/*.chunks"))
    assert engine_path(rig, "other").is_relative_to(cluster.directory / "w1")


def test_shared_files_that_are_not_the_revision_never_reach_an_engine(rig, tmp_path):
    file = random_file(tmp_path / "shared" / "m.bin", CHUNK)
    cluster = rig.start(shared_roots=file.parent)
    cluster.run("model", "add", "m", file)
    assert engine_path(rig) == file

    overwrite(file, 5)
    os.kill(rig.starts()[0][0], signal.SIGKILL)
    assert "m.bin has changed since it was verified" in rig.await_phase("failed")["error"]
    done = cluster.run("model", "load", "m", check=False)
    assert done.returncode != 0 and "changed" in done.stderr
    assert len(rig.starts()) == 1
