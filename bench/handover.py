"""Reuse after a worker was drained and stopped, on a simulated fleet.

It needs AGENT_TRACE=agent_trace.jsonl.
"""

import os
import tempfile
from pathlib import Path

from processes import output_of
from routing_common import PROGRAMS, TRACE_WORKERS, write_requests
from rows import heading, row

BLOCKS = 16_000


def main() -> None:
    if not (trace := os.environ.get("AGENT_TRACE")):
        print("skipped, as AGENT_TRACE is not set")
        return
    with tempfile.TemporaryDirectory(prefix="kvyard-bench-") as directory:
        requests = write_requests(Path(trace), Path(directory))
        run = output_of(PROGRAMS / "bench-routing-drain", requests, TRACE_WORKERS, BLOCKS)
    heading()
    print(f"{TRACE_WORKERS} workers with {BLOCKS:,} blocks in all; {run['turns']} next turns")
    names = "held", "usual", "held_without", "usual_without"
    held, usual, held_without, usual_without = (run[name] / run["turns"] for name in names)
    row("  blocks reused a turn after a handover, against no drain", held, usual, ">= 0.9")
    row("  the same with no handover", held_without, usual_without)


if __name__ == "__main__":
    main()
