"""The files, programs and memory limit of the staging and download benchmarks."""

import os
import shutil
from pathlib import Path

import numpy as np
from cluster import ROOT

MIB, GIB = 1 << 20, 1 << 30
PROGRAM = ROOT / "build" / "kvyard"
ENGINE = ROOT / "tests" / "support" / "scripted_engine.py"
MEMORY_LIMIT = 128


def random_file(path: Path, size: int) -> Path:
    generator = np.random.SFC64(size)
    with path.open("wb") as file:
        while (left := size - file.tell()) > 0:
            file.write(generator.random_raw(2 * MIB).view(np.uint8)[:left].data)
        os.fsync(file.fileno())
    return path


def remove(path: Path) -> None:
    """Waits for the disk too, so that one run's discards do not slow the next."""
    shutil.rmtree(path)
    os.sync()
