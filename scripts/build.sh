#!/usr/bin/env bash
# Usage: build.sh DIRECTORY [MESON OPTION]...   With ENGINE=no, no llama-server is fetched.
# With ONLY_TARGET=NAME, nothing else is built. PREFIX is where it will be installed.
set -euo pipefail
cd "$(dirname "$0")/.."

directory=$1
shift
options=("$@" "-Dwerror=${WERROR:-false}")
[[ ${PREFIX:-} ]] && options+=("--prefix=$(realpath -m "$PREFIX")")
scripts/setup.sh build llama nats_server
if [[ ${ENGINE:-yes} == no ]]; then
	options+=(-Dengine=disabled)
else
	options+=(-Dengine=enabled)
fi

if [[ ! -e $directory/build.ninja ]]; then
	meson setup "$directory" "${options[@]}"
elif [[ $(cat "$directory/options" 2>/dev/null) != "${options[*]}" ]]; then
	meson setup --reconfigure "$directory" "${options[@]}"
fi
echo "${options[*]}" >"$directory/options"
# The engine and `kvyard up` look for these beside themselves.
if [[ ${ENGINE:-yes} != no && -d .deps/llama.cpp ]]; then
	ln -sfnr .deps/llama.cpp "$directory/llama.cpp"
fi
if [[ -d .deps/nats ]]; then
	ln -sfr .deps/nats/nats-server "$directory/nats-server"
fi
ninja -C "$directory" ${ONLY_TARGET:+"$ONLY_TARGET"}
