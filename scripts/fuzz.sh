#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS [TARGET]...]   Fuzzes each target of tests/fuzz, for 5 seconds by default.
# Corpora grow in build-fuzz/corpus/, and an input that fails is saved as build-fuzz/TARGET-*.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-5}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
	echo "fuzz.sh: '$seconds' is not a number of seconds" >&2
	exit 2
fi
names=("${@:2}")
((${#names[@]})) || mapfile -t names < <(basename -s .c tests/fuzz/*.c)

scripts/setup.sh build fuzz
[[ -e build-fuzz/build.ninja ]] ||
	CC=clang meson setup build-fuzz -Dtests=true -Dengine=disabled -Db_lundef=false \
		-Db_sanitize=address,undefined -Dc_args=-fsanitize=fuzzer-no-link >/dev/null
ninja -C build-fuzz fuzzers

for name in "${names[@]}"; do
	log=build-fuzz/$name.log
	arguments=("-max_total_time=$seconds" -timeout=30 "-artifact_prefix=build-fuzz/$name-"
		"build-fuzz/corpus/$name")
	[[ -e tests/fuzz/$name.dict ]] && arguments+=("-dict=tests/fuzz/$name.dict")
	[[ -d tests/fuzz/seeds/$name ]] && arguments+=("tests/fuzz/seeds/$name")
	mkdir -p "build-fuzz/corpus/$name"
	if ! UBSAN_OPTIONS=halt_on_error=1 "build-fuzz/tests/fuzz/fuzz-$name" "${arguments[@]}" \
		2>"$log"; then
		tail -n 60 "$log" >&2
		exit 1
	fi
	echo "$name: $(grep DONE "$log")"
done
