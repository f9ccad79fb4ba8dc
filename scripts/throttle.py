"""Makes an engine slow, to stand in for a weaker node on the same host."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import ROOT

PERIOD_SECONDS = 0.05


@contextmanager
def throttled(group: int, share: float) -> Iterator[None]:
    """A process group runs for that share of the time."""
    ended = threading.Event()

    def pause_and_resume() -> None:
        while not ended.wait(PERIOD_SECONDS * share):
            os.killpg(group, signal.SIGSTOP)
            time.sleep(PERIOD_SECONDS * (1 - share))
            os.killpg(group, signal.SIGCONT)

    thread = threading.Thread(target=pause_and_resume)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def build_slow_library(directory: Path) -> Path:
    """For llama-server's LD_PRELOAD, where its speed must not depend on the host's."""
    library, source = directory / "slow.so", ROOT / "tests/support/slow_libllama.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    return library
