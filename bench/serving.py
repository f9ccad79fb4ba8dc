"""The built-in engine, through a frontend, beside the same llama-server asked directly.

ROWS=rate,pause picks parts. MODEL=path.gguf replaces the demo's model. QUICK=1 only shows that the
benchmark runs: its figures mean little. BENCH_BUILD names a build directory other than build/.
"""

import os
import sys
import tempfile
from pathlib import Path

import serving_conversation
import serving_pause
import serving_speed
from demo_model import demo_model
from serving_sides import ENGINE, QUICK, server_listing

PARTS = ["first-token", "rate", "conversation", "pause"]


def chosen_parts() -> set[str]:
    parts = set(os.environ.get("ROWS", "").lower().replace(",", " ").split() or PARTS)
    if unknown := parts - set(PARTS):
        sys.exit(f"ROWS: no part named {', '.join(sorted(unknown))}; there are {', '.join(PARTS)}")
    return parts


def main() -> None:
    parts = chosen_parts()
    if not ENGINE.exists():
        print("serving: skipped, because the built-in engine is missing")
        return
    print(f"llama-server {server_listing()[1]}")
    if QUICK:
        print("QUICK is set: these figures are not measurements")
    if parts & {"first-token", "rate"}:
        chosen = os.environ.get("MODEL", "").strip()
        serving_speed.measure(
            Path(chosen).expanduser().resolve() if chosen else demo_model(), parts
        )
    with tempfile.TemporaryDirectory() as scratch:
        if "conversation" in parts:
            serving_conversation.measure(Path(scratch))
        if "pause" in parts:
            serving_pause.measure(Path(scratch))


if __name__ == "__main__":
    main()
