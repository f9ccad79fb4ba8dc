#!/usr/bin/env python3
"""Usage: install_fetched.py TREE TARGET, run by `meson install`.

Installs the llama-server or nats-server that setup.sh fetched, if it did. It replaces the whole of
an earlier one, since ggml would load any module that was left over.
"""

import os
import shutil
import sys
from pathlib import Path


def main(tree: Path, target: Path) -> None:
    if not tree.is_dir():
        return
    os.umask(0o022)
    if target.exists():
        shutil.rmtree(target)
    shutil.copytree(tree, target, symlinks=True)


if __name__ == "__main__":
    # The target is absolute, and is moved under DESTDIR as meson moves everything else.
    main(Path(sys.argv[1]), Path(os.environ.get("DESTDIR", "") + sys.argv[2]))
