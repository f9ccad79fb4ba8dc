"""Steady load from several tenants, and the judgement of each answer."""

import http.client
import json
import math
import random
import re
import ssl
import string
import threading
import time
import traceback
from collections import Counter

from fleet import BEHIND_NAT, FRONTENDS, WORKERS

TENANTS = ["ant", "bee", "cow"]
MODEL = "tiny"
SPLIT_MODEL = "split"  # it is slow on the worker behind NAT
HUNG_SECONDS = 150  # above the longest fault, TCP's back-off after it, and --load-wait
SALT_SECONDS = 10
PAUSE_SECONDS = 0.1
BLOCK_NAMES = 16


class Traffic:
    def __init__(self, fleet, seed):
        self.fleet, self.seed = fleet, seed
        self.tls = ssl.create_default_context(cafile=fleet.directory / "ca.pem")
        self.keys = {
            name: json.loads(fleet.insist("tenant", "add", name, "--json"))["api_key"]
            for name in TENANTS
        }
        chance = random.Random(seed)
        self.prompts = ["".join(chance.choices(string.ascii_letters, k=270)) for _ in range(6)]
        self.long_prompt = "".join(chance.choices(string.ascii_letters, k=1100))
        self.right = {}
        self.sent = set()
        self.registered = []
        self.counts = Counter()
        self.wrongs = []
        self.harmed = dict.fromkeys(fleet.hosts, -math.inf)  # until when each was under a fault
        self.stopping = threading.Event()
        self.threads = []

    def post(self, frontend, tenant, body, node=None):
        """Status, headers and body."""
        address = self.fleet.hosts[frontend].address
        link = http.client.HTTPSConnection(address, 8080, timeout=HUNG_SECONDS, context=self.tls)
        headers = {"Authorization": f"Bearer {self.keys[tenant]}"}
        headers |= {"X-Kvyard-Node": node} if node else {}
        body = {"model": MODEL, "temperature": 0, "max_tokens": 24} | body
        try:
            link.request("POST", "/v1/completions", json.dumps(body), headers)
            reply = link.getresponse()
            return reply.status, reply.headers, reply.read().decode()
        finally:
            link.close()

    def answers(self, frontend, node):
        try:
            return self.post(frontend, TENANTS[0], {"prompt": "hello"}, node)[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def learn_answers(self):
        for prompt in [*self.prompts, self.long_prompt]:
            _, _, text = self.post("f1", TENANTS[0], {"prompt": prompt, "cache_prompt": False})
            self.right[prompt] = json.loads(text)["choices"][0]["text"]
        assert len(set(self.right.values())) == len(self.right), "answers must tell prompts apart"

    def complete(self, tenant, chance):
        frontend, prompt = chance.choice(FRONTENDS), chance.choice(self.prompts)
        # All tenants use the same prompts and salts, so a hit on a first use is somebody else's.
        salt = str(time.monotonic() // SALT_SECONDS)
        first_use = (tenant, salt, prompt) not in self.sent
        self.sent.add((tenant, salt, prompt))
        body = {"prompt": prompt, "cache_salt": salt}
        if chance.random() < 0.5:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        # Naming a worker makes it pull, and sends requests into faults that routing would avoid.
        node = chance.choice(WORKERS) if chance.random() < 0.3 else None
        return self.judge(frontend, tenant, body, node, first_use)

    def split(self, tenant, chance):
        """A new salt makes each of these cold."""
        body = {
            "model": SPLIT_MODEL,
            "prompt": self.long_prompt,
            "cache_salt": str(chance.random()),
        }
        self.stopping.wait(1)
        return self.judge(chance.choice(FRONTENDS), tenant, body, BEHIND_NAT, first_use=True)

    def judge(self, frontend, tenant, body, node, first_use):
        prompt, began = body["prompt"], time.monotonic()
        try:
            status, headers, text = self.post(frontend, tenant, body, node)
        except TimeoutError:
            raise AssertionError(f"a request to {frontend} hung") from None
        except (OSError, http.client.HTTPException) as error:
            assert self.harmed[frontend] > began, f"{frontend} was well, and gave {error!r}"
            return "frontend away"
        if status != 200:
            assert status == 503 and headers["Retry-After"], f"not retryable: {status} {text}"
            return "503"
        parts = self.split_events(text) if "stream" in body else [json.loads(text)]
        said = "".join(choice["text"] for part in parts for choice in part.get("choices", []))
        if error := parts[-1].get("error"):
            assert self.right[prompt].startswith(said), f"wrong beginning: {said!r}"
            assert error["type"] == "server_error", f"not retryable: {error}"
            return "error event"
        assert said == self.right[prompt], f"wrong answer: {said!r}"
        cached = parts[-1]["usage"]["prompt_tokens_details"]["cached_tokens"]
        # A request that is sent again may find the blocks of its own first attempt.
        foreign = first_use and cached and max(self.harmed.values()) < began
        assert not foreign, f"{tenant} got another's blocks"
        if headers["X-Kvyard-Prefill-Node"]:
            return "answered after a split"
        return "answered from blocks" if cached else "answered cold"

    @staticmethod
    def split_events(text):
        lines = [line for line in text.split("\n") if line not in ("", ": keep-alive")]
        events = [line.removeprefix("data: ") for line in lines]
        parts = [json.loads(event) for event in events if event != "[DONE]"]
        assert events[-1] == "[DONE]" or "error" in parts[-1], "a stream ended in silence"
        return parts

    def use_blocks(self, _, chance):
        """Every tenant puts its own bytes under the same names."""
        tenant, number = chance.choice(TENANTS), chance.randrange(BLOCK_NAMES)
        verb, url = chance.choice(["put", "get", "get"]), self.local_urls[chance.choice(WORKERS)]
        payload = random.Random(f"{tenant}{number}").randbytes(256 << 10)
        file = self.fleet.directory / "payload"
        file.write_bytes(payload if verb == "put" else b"")
        command = ["block", verb, "--url", url, "--tokens", str(number), "--file", file, "--json"]
        done = self.fleet.apis["f1"].run(*command, key=self.keys[tenant], check=False)
        status = json.loads(done.stdout)["status"]
        assert status != "HIT" or file.read_bytes() == payload, f"{tenant} got wrong bytes"
        return f"block {verb} {status}"

    def administer(self, _, chance):
        """Registers tenants and models, and loads and unloads one."""
        api, name = self.fleet.apis[chance.choice(FRONTENDS)], f"n{chance.getrandbits(48):x}"
        path = self.fleet.directory / "tiny.gguf"
        command = chance.choice(
            [
                ["tenant", "add", name],
                ["model", "add", name, path],
                ["model", chance.choice(["load", "unload"]), "spare"],
            ]
        )
        began = time.monotonic()
        done = api.run(*command, check=False)
        assert time.monotonic() - began < HUNG_SECONDS, f"{command} hung"
        if done.returncode == 0 and command[1] == "add":
            self.registered.append((command[0], name))
        self.stopping.wait(1)
        if done.returncode == 0:
            return f"{command[0]} {command[1]} done"
        cause = done.stderr.strip().splitlines()[-1].partition(": ")[2]
        return "admin: " + re.sub(r"[\d.]+", "N", cause)[:90]

    def repeat(self, step, tenant):
        chance = random.Random(f"{self.seed} {step.__name__} {tenant}")
        while not self.stopping.wait(PAUSE_SECONDS):
            try:
                self.counts[step(tenant, chance)] += 1
            except Exception:
                self.wrongs.append(time.strftime("%T ") + traceback.format_exc())

    def start(self):
        nodes = self.fleet.apis["f1"].report("node", "ls")
        self.local_urls = {node["name"]: node["local_url"] for node in nodes}
        jobs = [(self.complete, tenant) for tenant in TENANTS]
        for job in [
            *jobs,
            (self.split, TENANTS[0]),
            (self.use_blocks, None),
            (self.administer, None),
        ]:
            self.threads.append(threading.Thread(target=self.repeat, args=job, daemon=True))
            self.threads[-1].start()

    def stop(self):
        self.stopping.set()
        for thread in self.threads:
            thread.join(HUNG_SECONDS)
            assert not thread.is_alive(), "a call hung"
