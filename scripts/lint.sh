#!/usr/bin/env bash
# Format and static checks. Needs build-test/, whose compile commands clang-tidy reads.
# With file arguments, checks only those C files.
set -euo pipefail
cd "$(dirname "$0")/.."

list() {
	git ls-files --cached --others --exclude-standard -- "$@"
}

only=("$@")
((${#only[@]})) || only=('*.c' '*.h')
list "${only[@]}" | xargs clang-format --dry-run --Werror
# Without the CUDA Toolkit, its one user has no headers to be checked with.
grep -q gpu/cuda.c build-test/compile_commands.json || only+=(':!src/gpu/cuda.c')
list "${only[@]}" | grep '\.c$' |
	xargs -P "$(nproc)" -n 4 clang-tidy -p build-test --quiet 2>&1 |
	{ grep -v ' generated\.$' || true; }
(($#)) && exit

list '*.sh' .ci/run | xargs shellcheck
.deps/venv/bin/ruff check -q .
.deps/venv/bin/ruff format -q --check .
list '*.py' ':!tests' | xargs .deps/venv/bin/python -m mypy
.deps/venv/bin/python scripts/check_includes.py
