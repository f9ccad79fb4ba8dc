"""Checks the layers of src/: includes point one way, and decisions use no clock or I/O."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROLES = {"frontend", "worker", "engine"}
CLIENT_MAY_USE = {"base", "block", "gpu", "link"}
# Outside headers that belong to one directory.
CONFINED = {"nats/": "bus", "cuda": "gpu"}
# One build of kvyard runs any build of llama.cpp, so it is compiled against none.
LLAMA_CPP = ("llama.h", "llama-cpp.h", "ggml", "gguf.h", "mtmd")

# Each may include those before it. The files of src/frontend itself come last.
FRONTEND_LAYERS = ["state", "policy", "control", "observe", "translate", "api", "admin"]
# They take the time as an argument, and return what is to be done.
PURE = ("model/", "records/", "frontend/state/", "frontend/policy/")
PURE_MAY_INCLUDE = ("base/", "bus/subjects.h", *PURE)
EFFECTS = re.compile(r"\b(clock_now|clock_unix_ms|time|random\w*|log_(?:info|warn|line))\(")


def frontend_layer(path: str) -> int:
    folder = path.split("/")[1]
    return FRONTEND_LAYERS.index(folder) if folder in FRONTEND_LAYERS else len(FRONTEND_LAYERS)


def layer_objection(order: list[str], source: str, header: str) -> str | None:
    target = header.split("/")[0]
    if source.startswith(PURE) and target in order and not header.startswith(PURE_MAY_INCLUDE):
        return "state and policy do no I/O"
    within_frontend = source.startswith("frontend/") and target == "frontend"
    if within_frontend and frontend_layer(header) > frontend_layer(source):
        return f"the frontend's layers are {', '.join(FRONTEND_LAYERS)}, in that order"
    return None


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


def find_faults(root: Path) -> Iterator[str]:
    order = re.findall(r"subdir\('src/(\w+)'\)", (root / "meson.build").read_text())
    definers: dict[str, list[str]] = defaultdict(list)
    for path in sorted((root / "src").rglob("*.[ch]")):
        source, text = path.relative_to(root / "src").as_posix(), path.read_text()
        module = source.split("/")[0]
        for header in re.findall(r'^#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
            if reason := objection(order, module, header) or layer_objection(order, source, header):
                yield f"src/{source}: {header}: {reason}"
        if source.startswith(PURE) and (call := EFFECTS.search(text)):
            yield f"src/{source}: {call[1]}(): state and policy use no clock, chance or log"
        for tag in re.findall(r"^struct (\w+) \{", text, re.MULTILINE):
            definers[tag].append(source)
    for tag, sources in definers.items():
        if len(sources) > 1:
            yield f"struct {tag} has more than one meaning: {', '.join(sources)}"


def main() -> int:
    faults = list(find_faults(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT))
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
