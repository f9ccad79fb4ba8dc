"""Makes an engine slow by pausing it, to stand in for a weaker node on the same host."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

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
