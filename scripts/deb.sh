#!/usr/bin/env bash
# Usage: deb.sh [DPKG-BUILDPACKAGE OPTION]...   Builds the packages into build-deb/.
# MESON_OPTIONS adds to meson's. With ENGINE=no, there is no engine and no llama-server.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh build deb llama nats_server
if [[ ${ENGINE:-yes} == no ]]; then
	export DEB_BUILD_PROFILES="pkg.kvyard.noengine pkg.kvyard.nollama"
elif [[ ! -d .deps/llama.cpp ]]; then
	export DEB_BUILD_PROFILES=pkg.kvyard.nollama
fi
# The fetched one is for this machine's architecture only.
if [[ ! -d .deps/nats || " $* " =~ \ (-a|--host-arch) ]]; then
	export DEB_BUILD_PROFILES="${DEB_BUILD_PROFILES:-} pkg.kvyard.nonats"
fi

# dpkg-buildpackage writes into the tree and beside it, so it gets a copy.
tree=${DEB_DIRECTORY:-build-deb}/kvyard
# An earlier server has another version in its name, and so would not be overwritten.
rm -rf "$tree" "$tree"-{llama,nats}-server_*.deb
mkdir -p "$tree"
cp -r meson* LICENSE README.md deploy docs examples include proto scripts src tests "$tree"
cp -r deploy/debian "$tree"
ln -s "$PWD/.deps" "$tree"
cd "$tree"
# Some of the Build-Depends may have come from source.
dpkg-buildpackage --build=binary --no-sign --no-pre-clean --no-check-builddeps "$@"
cd ..
rm -rf kvyard
ls "$PWD"/*.deb
