#!/usr/bin/env bash
# Compiles src/ with the compiler, protoc-c and headers that `setup.sh oldest` fetched, as JetPack 6
# would. Nothing is linked or run. With file arguments, it compiles only those.
set -euo pipefail
cd "$(dirname "$0")/.."

home=$PWD/.deps/oldest
if [[ ! -e $home/complete ]]; then
	echo "NOT_RUN: the check against the oldest libraries needs x86-64, a conda client and Debian 11's packages"
	exit
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian 11's libc is older than JetPack's, so only its other headers are taken.
debian=$home/root/usr/include
ln -s "$debian"/{event2,gnutls,isa-l,isa-l.h,jansson*.h,protobuf-c,ut{hash,list}.h,yaml.h} "$work"
# JetPack 6 builds a newer nats.c than Debian 12 has.
ln -s "$(pkg-config --variable=includedir libnats)/nats" "$work"
libraries=$home/root/lib/x86_64-linux-gnu
"$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:$home/root/usr/lib/x86_64-linux-gnu" \
	"$home/root/usr/bin/protoc-c" --proto_path proto --c_out "$work" proto/*.proto

files=("$@")
(($#)) || mapfile -t files < <(find src -name '*.c')
printf '%s\n' "${files[@]}" | xargs -P "$(nproc)" -n 20 gcc-11 -fsyntax-only -std=c11 -Wall -Werror \
	-D_GNU_SOURCE -D{KVYARD_VERSION,LIBRARIES_FROM_PROGRAMS,NATS_FROM_PROGRAMS}='""' -Iinclude -Isrc \
	--sysroot="$home/conda/x86_64-conda-linux-gnu/sysroot" -isystem "$work" \
	-isystem "$home/conda/include" -isystem "$home/conda/targets/x86_64-linux/include"
