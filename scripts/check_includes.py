"""Checks that includes point only up the list of directories in meson.build."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROLES = {"frontend", "worker", "engine"}
CLIENT_MAY_USE = {"base", "block", "gpu", "link"}
# Outside headers that belong to one directory.
CONFINED = {"nats/": "bus", "cuda": "gpu"}
# One build of kvyard runs any build of llama.cpp, so it is compiled against none.
LLAMA_CPP = ("llama.h", "llama-cpp.h", "ggml", "gguf.h", "mtmd")


def objection(order: list[str], module: str, header: str) -> str | None:
    if header.startswith(LLAMA_CPP):
        return "kvyard uses no header of llama.cpp"
    for start, owner in CONFINED.items():
        if header.startswith(start) and module != owner:
            return f"only {owner} may include {header}"
    target = header.split("/")[0]
    if target == "..":
        return "includes are written from src/"
    if target not in order or target == module:
        return None
    if module in ROLES and target in ROLES:
        return "frontend, worker and engine never include each other"
    if module == "client" and target not in CLIENT_MAY_USE:
        return f"libkvyard may not use {target}"
    if order.index(target) > order.index(module):
        return f"{target} comes after {module}"
    return None


def main() -> int:
    order = re.findall(r"subdir\('src/(\w+)'\)", (ROOT / "meson.build").read_text())
    faults = 0
    for path in sorted((ROOT / "src").rglob("*.[ch]")):
        module = path.relative_to(ROOT / "src").parts[0]
        for header in re.findall(r'^#\s*include\s*["<]([^">]+)', path.read_text(), re.MULTILINE):
            if reason := objection(order, module, header):
                print(f"{path.relative_to(ROOT)}: {header}: {reason}", file=sys.stderr)
                faults += 1
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
