"""Runs kvyard-engine-llama on its own socket, and other things that the engine's tests share."""

import http.client
import json
import os
import random
import socket
import string
import subprocess
from contextlib import closing
from pathlib import Path

import openai
from cluster import wait_for


def noise(size, seed):
    """A character of it is a token of the tiny models."""
    return "".join(random.Random(seed).choices(string.ascii_letters, k=size))


def client_of(cluster, key=None, **options):
    return openai.OpenAI(
        base_url=f"{cluster.url}/v1",
        api_key=key or cluster.api_key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
        **options,
    )


def anthropic_client_of(cluster):
    import anthropic  # slow, and few tests need it

    return anthropic.Anthropic(
        base_url=cluster.url,
        api_key=cluster.api_key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )


def add(cluster, name, path, *flags):
    cluster.run("model", "add", name, path, "--threads", "1", *flags)


def wrap_server(path, server, command):
    """A llama-server that first runs a line of shell."""
    path.write_text(f'#!/bin/sh\n{command}\nexec "{server}" "$@"\n')
    path.chmod(0o755)
    return path


def connect(directory, name):
    """By the directory's descriptor, since a socket's whole path may be too long."""
    connection = http.client.HTTPConnection("engine")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(f"/proc/self/fd/{directory}/{name}")
    connection.sock.settimeout(120)
    return connection


def ask_at(address, path, body):
    directory = os.open(address.parent, os.O_PATH)
    with closing(connect(directory, address.name)) as connection:
        os.close(directory)
        connection.request("POST", path, json.dumps(body))
        assert connection.getresponse().status == 200


def server_pid(engine):
    pid = engine.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


class Engine:
    def __init__(self, program, directory, model, *flags, **variables):
        directory.mkdir()
        self.directory = os.open(directory, os.O_PATH)
        self.log = directory / "log"
        command = [program, "--socket", "engine.sock", "--model", model, "--threads", "1", *flags]
        env = os.environ | {name: str(value) for name, value in variables.items()}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=directory, stderr=log, env=env)
        wait_for(lambda: self.is_listening() or self.process.poll() is not None, "the engine", 90)

    def is_listening(self):
        """The socket's file exists a moment before it takes connections."""
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"/proc/self/fd/{self.directory}/engine.sock") == 0

    def close(self):
        os.close(self.directory)
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log.read_text()

    def failure(self):
        assert self.process.wait(60) == 1
        return self.log.read_text().splitlines()[-1]

    def send(self, body=None, path=None, address="engine.sock"):
        connection = connect(self.directory, address)
        if body is None:
            connection.request("GET", "/health")
        else:
            path = path or ("/v1/chat/completions" if "messages" in body else "/v1/completions")
            connection.request("POST", path, json.dumps({"temperature": 0} | body))
        return closing(connection)

    def ask(self, status=200, path=None, address="engine.sock", **body):
        with self.send(body if body or path else None, path, address) as connection:
            response = connection.getresponse()
            reply = json.load(response)
        assert response.status == status, reply
        return reply

    def text(self, prompt, **fields):
        return self.ask(prompt=prompt, **fields)["choices"][0]["text"]

    def wait_for_load(self, running, waiting):
        wanted = {"running": running, "waiting": waiting}.items()
        wait_for(lambda: wanted <= self.ask().items(), f"a load of {wanted}", 120)


def events(response):
    lines = response.read().decode().split("\n\n")
    assert lines[-2:] == ["data: [DONE]", ""]
    return [json.loads(line.removeprefix("data: ")) for line in lines[:-2]]
