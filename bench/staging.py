"""Staging through a real cluster, beside a bare nats.c transfer, dd and rsync from a daemon.

Every copy is of random bytes that are in the page cache, with their hashes cached, and ends with
an fsync. Ours is timed from the start of `kvyard model load` until the engine has been started.
STAGING_GIB (4) sets the size, STAGING_ROUNDS (2) the runs of each side, STAGING_LARGE=1 adds the
16 GiB memory row, and TMPDIR says which disk is written.
"""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster import ROOT, Cluster, free_port, nats_server, wait_for
from processes import await_exit, await_listener, children_of, peak_mib, running
from rows import decimal_row, heading
from staging_common import ENGINE, GIB, MEMORY_LIMIT, PROGRAM, random_file, remove


class Yard:
    def __init__(self, cluster: Cluster, file: Path) -> None:
        self.cluster = cluster
        self.size = file.stat().st_size
        self.peak = 0.0
        cluster.run("model", "add", "m", file)

    def start_load(self, node: str = "w1") -> subprocess.Popen[bytes]:
        command = [str(PROGRAM), "model", "load", "m", "--node", node]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, env=self.cluster.environment(), stdout=quiet, stderr=quiet)

    def count(self, name: str) -> int:
        return sum(node["staging"][name] for node in self.cluster.report("node", "ls"))

    def note_memory(self) -> None:
        for pid in children_of(self.cluster):
            self.peak = max(self.peak, peak_mib(pid) or 0)

    def clear(self) -> None:
        self.cluster.run("model", "unload", "m")
        for cache in self.cluster.directory.glob("w*/checkpoints"):
            remove(cache)

    def stage(self, path: str) -> float:
        """Seconds until the engine starts. Every byte must have come by that path."""
        starts = self.cluster.directory / "starts"
        starts.unlink(missing_ok=True)
        before, start = self.count(path), time.time()
        self.cluster.run("model", "load", "m")
        seconds = starts.stat().st_mtime - start
        if self.count(path) - before != self.size:
            raise RuntimeError(f"not all bytes came {path}:\n{self.cluster.log()}")
        self.note_memory()
        self.clear()
        return seconds

    def stage_everywhere(self) -> float:
        """What the frontend sends, as a multiple of the checkpoint."""
        before = self.count("sent_by_frontend")
        clients = [self.start_load(f"w{n + 1}") for n in range(self.cluster.workers)]
        if any([client.wait() for client in clients]):
            raise RuntimeError(f"a load failed:\n{self.cluster.log()}")
        self.note_memory()
        self.clear()
        return (self.count("sent_by_frontend") - before) / self.size

    def kill_and_resume(self) -> float:
        """The share that is sent twice when the worker is killed at 90%."""
        directory = self.cluster.directory
        before, pid = self.count("sent_by_frontend"), self.cluster.node("w1")["pid"]

        def written() -> int:
            return sum(f.stat().st_blocks * 512 for f in directory.glob("w1/*/*/files/0/*"))

        with self.start_load():
            wait_for(lambda: written() >= 0.9 * self.size, "90%", 3600)
            os.kill(pid, signal.SIGKILL)
            await_exit(pid, "the worker")
            command: list[str | Path] = [PROGRAM, "worker", "--join", directory / "w1.join"]
            env = self.cluster.environment() | self.cluster.settings
            with running(command, env=env, stderr=subprocess.DEVNULL):
                self.cluster.run("model", "load", "m", "--node", "w1")
                self.clear()
        return (self.count("sent_by_frontend") - before) / self.size - 1


@contextmanager
def yard(scratch: Path, file: Path, over: str, workers: int = 1) -> Iterator[Yard]:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    # Hashes are kept across clusters, as they are across the loads of one.
    (scratch / "hashes").mkdir(exist_ok=True)
    (directory / "frontend").mkdir()
    (directory / "frontend" / "hashes").symlink_to(scratch / "hashes")
    settings = {
        "KVYARD_ENGINE": str(ENGINE),
        "KVYARD_STAGING_OVER": over,
        "GATES": str(directory),
        "KVYARD_ENGINE_ENV": "GATES",
    }
    with Cluster(PROGRAM, directory, workers, settings) as cluster:
        yield Yard(cluster, file)


@contextmanager
def daemon(*command: str | Path) -> Iterator[int]:
    port = free_port()
    with running([*command, f"--port={port}"], stderr=subprocess.DEVNULL):
        await_listener(port, str(command[0]))
        yield port


def bare_nats(stack: ExitStack, file: Path) -> Callable[[Path], float]:
    server = nats_server(ROOT / "build" / "kvyard")
    url = f"nats://127.0.0.1:{stack.enter_context(daemon(server, '--addr=127.0.0.1'))}"
    program = ROOT / "build" / "bench" / "bench-nats-copy"
    return lambda target: float(subprocess.check_output([program, url, file, target]))


def rsync(stack: ExitStack, file: Path) -> Callable[[Path], float]:
    config = file.with_name("rsyncd.conf")
    owner = f"uid = 0\ngid = {os.getgid()}\n" if os.getuid() == 0 else ""
    config.write_text(f"use chroot = no\nlog file = /dev/null\n[m]\npath = {file.parent}\n{owner}")
    flags = ["--daemon", "--no-detach", "--address=127.0.0.1", f"--config={config}"]
    url = f"rsync://127.0.0.1:{stack.enter_context(daemon('rsync', *flags))}/m/{file.name}"

    def copy(target: Path) -> float:
        start = time.monotonic()
        subprocess.run(["rsync", "-W", "--fsync", url, target], check=True)
        return time.monotonic() - start

    return copy


def dd(file: Path) -> Callable[[Path], float]:
    """A local copy, which shows what the disk can take."""

    def copy(target: Path) -> float:
        start = time.monotonic()
        operands = [f"if={file}", f"of={target}", "bs=4M", "conv=fsync", "status=none"]
        subprocess.run(["dd", *operands], check=True)
        return time.monotonic() - start

    return copy


def race(ours: Yard, path: str, *peers: Callable[[Path], float]) -> list[float]:
    """Each side's median rate in MB/s, ours first."""
    seconds = []
    for _ in range(int(os.environ.get("STAGING_ROUNDS", 2))):
        theirs = []
        for peer in peers:
            target = Path(tempfile.mkdtemp(dir=ours.cluster.directory))
            theirs.append(peer(target / "copy"))
            remove(target)
        seconds.append([ours.stage(path), *theirs])
    return [ours.size / 1e6 / statistics.median(s) for s in zip(*seconds, strict=True)]


def memory_row(size: int, peak: float) -> None:
    decimal_row(
        f"peak memory of any process at {size / GIB:.2g} GiB (MiB)",
        peak,
        None,
        f"<= {MEMORY_LIMIT}",
    )


def measure_memory(scratch: Path, size: int) -> None:
    file = random_file(scratch / "other.bin", size)
    peak = 0.0
    for over, path in ("nats", "from_nats"), ("any", "from_frontend"):
        with yard(scratch, file, over) as ours:
            ours.stage(path)
            peak = max(peak, ours.peak)
    file.unlink()
    memory_row(size, peak)


def measure_all(scratch: Path, size: int) -> None:
    file = random_file(scratch / "weights.bin", size)
    with ExitStack() as stack, yard(scratch, file, "nats") as nats:
        ours, bare = race(nats, "from_nats", bare_nats(stack, file))
        decimal_row("over NATS, against bare nats.c (MB/s)", ours, bare, ">= 0.8")
    with ExitStack() as stack, yard(scratch, file, "any") as direct:
        ours, disk, synced = race(direct, "from_frontend", dd(file), rsync(stack, file))
        decimal_row("over the direct link, against dd conv=fsync (MB/s)", ours, disk, ">= 0.8")
        decimal_row("over the direct link, against rsync -W --fsync (MB/s)", ours, synced)
        decimal_row(
            "sent again after a kill at 90% (%)", 100 * direct.kill_and_resume(), None, "<= 2"
        )
    with yard(scratch, file, "any", workers=4) as four:
        sent = four.stage_everywhere()
        decimal_row("sent by the frontend to 4 workers (checkpoints)", sent, None, "<= 1.5")
    file.unlink()
    memory_row(size, max(nats.peak, direct.peak, four.peak))


def main() -> None:
    subprocess.run([ROOT / "scripts" / "setup.sh", "bench"], check=True)
    size = int(float(os.environ.get("STAGING_GIB", 4)) * GIB)
    heading(f"staging {size / GIB:.2g} GiB")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        measure_all(scratch, size)
        measure_memory(scratch, int(0.4 * GIB))
        if os.environ.get("STAGING_LARGE"):
            measure_memory(scratch, 16 * GIB)
        else:
            print("peak memory at 16 GiB: skipped; STAGING_LARGE=1 runs it")


if __name__ == "__main__":
    main()
