"""Runs the benchmarks that are named, or all of them."""

import importlib
import sys

AREAS = [
    "serving",
    "split",
    "routing",
    "handover",
    "fairness",
    "frontend",
    "translation",
    "pull",
    "warm",
    "blocks",
    "resp",
    "mooncake",
    "store",
    "staging",
    "download",
]


def main() -> None:
    chosen = sys.argv[1:] or AREAS
    if unknown := set(chosen) - set(AREAS):
        sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(AREAS)}")
    for area in chosen:
        print(f"\n== {area}", flush=True)
        importlib.import_module(area).main()


if __name__ == "__main__":
    main()
