"""The simulated fleet of the routing and handover benchmarks."""

import json
from pathlib import Path

from cluster import ROOT

PROGRAMS = ROOT / "build/bench"
TRACE_WORKERS = 16


def write_requests(trace: Path, directory: Path) -> Path:
    """In the form that the simulated fleet reads."""
    lines = trace.read_text(encoding="utf-8-sig").splitlines()
    requests = [json.loads(line) for line in lines if line.strip()]
    rows = [[int(r["timestamp"]), r["output_length"], r["hash_ids"]] for r in requests]
    path = directory / "requests.json"
    path.write_text(json.dumps([each for each in rows if each[2]]))
    return path
