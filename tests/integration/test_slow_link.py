"""What one tenant's requests queue ahead of another's on the way to a worker."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

from cluster import wait_for

UPLOADS = 8


class Link:
    """Between NATS and a worker. While it is stopped, what goes to the worker queues up in it."""

    def __init__(self, nats_url: str) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.nats = urlsplit(nats_url)
        self.lock = threading.Lock()
        self.stopped = False
        self.queue = bytearray()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            worker = self.worker = self.listener.accept()[0]
            nats = socket.create_connection((self.nats.hostname, self.nats.port))
            for ends in ((worker, nats), (nats, worker)):
                threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if sink is not self.worker:
                    sink.sendall(data)
                    continue
                with self.lock:
                    self.queue.extend(data) if self.stopped else sink.sendall(data)

    def resume(self) -> None:
        with self.lock:
            self.stopped = False
            self.worker.sendall(self.queue)


def test_a_tenants_uploads_queue_one_window_ahead_of_anothers_request(rig):
    cluster = rig.start()
    link = Link(rig.nats_url())
    rig.reconfigure("w1", "--nats-url", link.url)
    rig.add("m", "--slots", str(UPLOADS // 2))
    loud = cluster.report("tenant", "add", "loud")["api_key"]
    rig.ask(key=loud)
    link.stopped = True
    with ThreadPoolExecutor(UPLOADS + 1) as pool:
        calls = [pool.submit(rig.ask, key=loud, prompt="x" * (600 << 10)) for _ in range(UPLOADS)]
        try:
            wait_for(lambda: cluster.node("w1")["requests"] == UPLOADS, "the uploads to be sent")
            calls.append(pool.submit(rig.ask, prompt="a quiet prompt"))
            wait_for(lambda: b"a quiet prompt" in link.queue, "the quiet request")
        finally:
            link.resume()
        assert {call.result()["node"] for call in calls} == {"w1"}
    assert 512 << 10 < link.queue.index(b"a quiet prompt") < 1 << 20
