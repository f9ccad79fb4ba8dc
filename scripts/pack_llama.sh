#!/usr/bin/env bash
# Usage: pack_llama.sh DEBS ROOT TREE
# Copies llama-server and all that it loads from ROOT, where the packages in DEBS are unpacked, to
# the new directory TREE. That runs wherever it is moved, and uses no library of the host's.
set -euo pipefail
shopt -s failglob
sources=$(realpath "$(dirname "$0")/../deploy/llama")
debs=$(realpath "$1")
tree=$(realpath -m "$3")
umask 022
# From here on paths are relative, and so have no spaces or colons.
cd "$2"

copy_program() {
	local program=usr/bin/llama-server loader search modules file
	loader=$(find usr/lib -type f -name 'ld-linux*.so*' -print -quit)
	search=$(find usr/lib -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd :)
	mapfile -t modules < <(find usr/lib -type f -name 'libggml-cpu*.so')
	mkdir -p "$tree"/{bin,lib}
	cp "$program" "$tree/bin"
	cp "$loader" "${modules[@]}" "$tree/lib"
	for file in "$program" "${modules[@]}"; do
		env -u LD_PRELOAD "$loader" --library-path "$search" --list "$file"
	done | awk '$2 == "=>" { print $3 }' | sort -u | xargs cp -t "$tree/lib"
	ln -s "${loader##*/}" "$tree/lib/llama-server"
}

# Only for packages from which a file was taken.
copy_notices() {
	local deb name taken
	taken=$(find "$tree"/{bin,lib} -type f -printf '%f\n')
	mkdir "$tree/licences"
	for deb in "$debs"/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -t | sed 's,.*/,,' | grep -Fx "$taken" >/dev/null ||
			continue
		name=$(dpkg-deb --field "$deb" Package)
		cp "usr/share/doc/$name/copyright" "$tree/licences/$name.txt"
		echo "$name $(dpkg-deb --field "$deb" Version)" >>"$tree/packages.txt"
	done
}

copy_program
copy_notices
cc -D_GNU_SOURCE -O2 -s -shared -fPIC -Wl,-z,lazy "$sources/own_modules.c" \
	-o "$tree/lib/own-modules.so"
install "$sources/launcher.sh" "$tree/llama-server"
"$tree/llama-server" --version 2>&1 | sed -n 's/^version: //p' >"$tree/version.txt"
