"""Downloads from the real hub, and from SeaweedFS, a real S3 server that checks signatures."""

import hashlib
import json
import os
import random
import re
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from cluster import ROOT, free_port, wait_for
from rig import COMMAND

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEED = ROOT / ".deps/seaweedfs/bin/weed"
KEY_ID, SECRET = "a-key-id", "a/secret+key"
MIB = 1 << 20


def staged(cluster):
    (files,) = cluster.directory.glob("w1/checkpoints/*/files/0")
    return {str(path.relative_to(files)): path for path in files.rglob("*") if path.is_file()}


def refused(cluster, source, *flags):
    done = cluster.run("model", "add", "bad", source, *flags, check=False)
    assert done.returncode != 0
    return done.stderr


def test_a_repository_of_the_real_hub_reaches_a_worker(rig):
    cluster = rig.start()
    model = cluster.report("model", "add", "m", f"hf://{REPOSITORY}", "--exec", COMMAND)
    cluster.run("model", "load", "m")

    commit = re.fullmatch(f"hf://{REPOSITORY}@([0-9a-f]{{40}})", model["path"])[1]
    files = staged(cluster)
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(files)
    # The repository also has ONNX weights, training logs and pickled arguments.
    assert all(re.fullmatch(r"[^/]+\.(json|txt)|model\.safetensors", name) for name in files)
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    for name in "config.json", "model.safetensors":
        with (
            urllib.request.urlopen(f"{hub}/{REPOSITORY}/resolve/{commit}/{name}") as theirs,
            files[name].open("rb") as ours,
        ):
            assert len({hashlib.file_digest(f, "sha256").digest() for f in (theirs, ours)}) == 1
    assert "has no GGUF" in refused(cluster, f"hf://{REPOSITORY}:Q8_0", "--exec", COMMAND)


class Bucket:
    def __init__(self, endpoint):
        self.endpoint = endpoint

    def call(self, method, path, data=b"", check=True):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        headers = ["-H", f"x-amz-content-sha256: {hashlib.sha256(data).hexdigest()}"]
        headers += ["-H", "Content-Type: application/octet-stream", "--data-binary", "@-"]
        command = ["curl", "-sSf", "--noproxy", "*", "-X", method, *signing, *headers]
        command.append(f"{self.endpoint}/models{path}")
        return subprocess.run(command, input=data, capture_output=True, check=check)

    def put(self, key, data):
        self.call("PUT", f"/{quote(key)}", data)

    def put_in_parts(self, key, parts):
        started = self.call("POST", f"/{key}?uploads=").stdout.decode()
        upload = "uploadId=" + re.search("<UploadId>(.*?)<", started)[1]
        listed = ""
        for number, part in enumerate(parts, 1):
            self.call("PUT", f"/{key}?partNumber={number}&{upload}", part)
            etag = hashlib.md5(part).hexdigest()
            listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
        body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>"
        self.call("POST", f"/{key}?{upload}", body.encode())


@contextmanager
def seaweedfs(directory):
    directory.mkdir()
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "admin", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [WEED, "server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    with (directory / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
    bucket = Bucket(f"http://127.0.0.1:{ports['s3.port']}")

    def create():
        assert server.poll() is None, (directory / "log").read_text()
        return bucket.call("PUT", "", check=False).returncode == 0

    try:
        wait_for(create, "SeaweedFS", 120)
        yield bucket
    finally:
        server.kill()
        server.wait()
        for flag, port in ports.items():
            name = flag.replace(".port", "").replace(".", "-")
            Path(f"/tmp/seaweedfs-{name}-{port}.sock").unlink(missing_ok=True)


def test_objects_and_folders_come_from_seaweedfs(rig, tmp_path, monkeypatch):
    if not WEED.exists():
        pytest.skip("conda-forge's SeaweedFS is not installed")
    parts = [random.Random(seed).randbytes(6 * MIB) for seed in range(3)]
    folder = {"config.json": b"{}", "a b+c&é=(1).json": b"[]", "sub/empty.py": b""}
    with seaweedfs(tmp_path / "weed") as bucket:
        for name, data in (folder | {"pytorch_model.bin": b"unwanted"}).items():
            bucket.put(f"dir/{name}", data)
        bucket.put_in_parts("dir/model.safetensors", parts)
        bucket.put("one file.gguf", parts[0])
        variables = {"AWS_ENDPOINT_URL_S3": bucket.endpoint, "no_proxy": "*"}
        variables |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        for name, value in (variables | {"AWS_SESSION_TOKEN": ""}).items():
            monkeypatch.setenv(name, value)
        cluster = rig.start()

        cluster.run("model", "add", "m", "s3://models/dir", "--exec", COMMAND)
        cluster.run("model", "load", "m")
        contents = {name: path.read_bytes() for name, path in staged(cluster).items()}
        assert contents == folder | {"model.safetensors": b"".join(parts)}
        cluster.run("model", "add", "one", "s3://models/one file.gguf")
        (one,) = cluster.directory.glob("frontend/downloads/*/files/one file.gguf")
        assert one.read_bytes() == parts[0]
        assert "not found" in refused(cluster, "s3://models/nothing")

        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another secret")
        cluster.exports["KVYARD_URL"] = rig.second_frontend()
        assert "SignatureDoesNotMatch" in refused(cluster, "s3://models/dir")
