#!/usr/bin/env bash
# Installs what is missing for the named parts; each is a setup_ function below.
# Debian packages go to the system; everything else goes to .deps/.
set -euo pipefail
cd "$(dirname "$0")/.."

LLAMA_PINNED=9222
LLAMA_PACKAGE="llama.cpp=$LLAMA_PINNED=cpu*"
LLAMA_BUILD=${LLAMA_BUILD:-$LLAMA_PINNED} # what the parts cpu and cuda build
MOONCAKE_PACKAGE=mooncake-transfer-engine-non-cuda==0.3.13.post1
NATS_C_TAG=v3.8.2
VLLM_NEWEST=0.36.0 # as in python/kvyard/_vllm_plugin.py
RELEASE_COMMIT=c1e62a7 # 0.1.0
LIBRARIES=(libc6-dev libprotobuf-c-dev libssl-dev libevent-dev libmicrohttpd-dev libgnutls28-dev
	libcurl4-openssl-dev libjansson-dev libisal-dev libyaml-dev uthash-dev)

die() {
	printf '%s\n' "$@" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

debian() {
	local missing=() package
	if ! command -v dpkg-query >/dev/null; then
		echo "Not a Debian system; going on as if it had the equivalents of: $*"
		return
	fi
	for package in "$@"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || command -v sudo >/dev/null || die "As root, run: apt-get install ${missing[*]}"
	echo "Installing Debian packages: ${missing[*]}"
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: conda_forge DIRECTORY PACKAGE...   With no conda client, it installs nothing.
conda_forge() {
	local tool directory=$1
	shift
	[[ -e $directory/complete ]] && return
	for tool in micromamba mamba conda; do
		command -v "$tool" >/dev/null || continue
		echo "Installing from conda-forge into $directory: $*"
		rm -rf "$directory"
		# With -q, micromamba would not say why it failed.
		"$tool" create -y -p "$PWD/$directory" --override-channels -c conda-forge "$@" >/dev/null
		touch "$directory/complete"
		return
	done
}

# Usage: from_source URL TAG [CMAKE OPTION]...   Installs into /usr/local.
from_source() {
	local tree
	debian cmake g++ git make
	tree=$(mktemp -d)
	echo "Building $1 $2 for /usr/local"
	git clone -q --depth 1 --branch "$2" "$1" "$tree"
	cmake -S "$tree" -B "$tree/build" -DCMAKE_BUILD_TYPE=Release "${@:3}"
	cmake --build "$tree/build" --parallel "${JOBS:-4}"
	as_root cmake --install "$tree/build"
	as_root ldconfig
	rm -rf "$tree"
}

# Usage: unpack_debian DIRECTORY ARCHITECTURE SOURCE PACKAGE...
# Unpacks these and all they need into DIRECTORY/root, and leaves them in DIRECTORY/apt/archives.
# SOURCE is a line for sources.list, or empty for the host's. The host's apt state is not touched.
unpack_debian() {
	local state=$1/apt root=$1/root package link
	local apt=(apt-get -qq -c "$state/apt.conf" -o "APT::Architecture=$2" -o "APT::Architectures=$2"
		-o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
		-o "Dir::Log=$state" -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
	rm -rf "$state" "$root"
	mkdir -p "$state"/{lists,archives}/partial "$state/none" "$root"
	touch "$state/status"
	# The host's hooks would clean or refresh its own caches.
	printf '#clear APT::Update::%s;\n' {Pre,Post}-Invoke Post-Invoke-Success >"$state/apt.conf"
	if [[ $3 ]]; then
		echo "$3" >"$state/sources.list"
		apt+=(-o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
			-o "Dir::Etc::Preferences=$state/status" -o "Dir::Etc::PreferencesParts=$state/none"
			-o APT::Default-Release= -o APT::Update::Error-Mode=any)
	fi
	"${apt[@]}" update || return
	"${apt[@]}" install -y --download-only --no-install-recommends "${@:4}" || return
	for package in "$state"/archives/*.deb; do
		dpkg-deb -x "$package" "$root" || return
	done
	find "$root" -type l -lname '/*' | while read -r link; do
		ln -sfnr "$root$(readlink "$link")" "$link"
	done
}

setup_nats() {
	if ! grep -qs 'CODENAME=jammy' /etc/os-release; then
		debian nats-server libnats-dev
	elif ! pkg-config --atleast-version=3.4 libnats; then
		# Ubuntu 22.04, which JetPack 6 is, has no nats.c with JetStream.
		from_source https://github.com/nats-io/nats.c "$NATS_C_TAG" -DBUILD_TESTING=OFF \
			-DNATS_BUILD_STREAMING=OFF -DNATS_BUILD_EXAMPLES=OFF
	fi
}

setup_build() {
	debian gcc meson ninja-build pkg-config protobuf-c-compiler libcriterion-dev ca-certificates \
		"${LIBRARIES[@]}"
	setup_nats
}

# Usage: llama_from_source [CMAKE OPTION]...
# The hook needs shared libraries. Backends are modules, so that it starts with no GPU driver.
llama_from_source() {
	local cpu=-DGGML_CPU_ALL_VARIANTS=ON
	[[ $(uname -m) == aarch64 ]] && cpu=-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16
	debian libssl-dev ca-certificates
	from_source https://github.com/ggml-org/llama.cpp "b$LLAMA_BUILD" \
		-DLLAMA_BUILD_NUMBER="$LLAMA_BUILD" -DLLAMA_USE_PREBUILT_UI=OFF \
		-DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF "$cpu" \
		-DLLAMA_BUILD_{COMMON,TOOLS,SERVER}=ON -DLLAMA_BUILD_{TESTS,EXAMPLES,APP,UI}=OFF "$@"
}

setup_cpu() {
	llama_from_source
}

setup_cuda() {
	PATH=$PATH:/usr/local/cuda/bin llama_from_source -DGGML_CUDA=ON \
		-DCMAKE_CUDA_ARCHITECTURES="${CUDA_ARCHITECTURES:?set it, as in 87}"
}

# Debian's arm64 libraries go to a root of their own: installing them would remove native packages.
setup_aarch64() {
	local home=$PWD/.deps/aarch64 wanted=(libnats-dev "${LIBRARIES[@]}")
	local root=$home/root
	debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	if [[ $(cat "$home/installed.txt" 2>/dev/null) != "${wanted[*]}" ]]; then
		echo "Unpacking arm64 libraries into .deps/aarch64"
		rm -rf "$home"
		unpack_debian "$home" arm64 '' "${wanted[@]}"
		rm -r "$home/apt"
		echo "${wanted[*]}" >"$home/installed.txt"
	fi
	printf "[constants]\nroot = '%s'\n" "$root" | cat - scripts/aarch64.ini >"$home/next.ini"
	cmp -s "$home"/{next,cross}.ini || mv "$home"/{next,cross}.ini
}

no_llama() {
	die "kvyard needs a llama-server, and $1. Do one of these, then run make again:" \
		"  - put one with shared libraries on PATH, or name it in KVYARD_LLAMA_SERVER" \
		"  - build it for CPUs: scripts/setup.sh cpu" \
		"  - build it for an NVIDIA GPU: CUDA_ARCHITECTURES=90 scripts/setup.sh cuda" \
		"  - build the cache alone, with no engine: make ENGINE=no"
}

# Usage: debian_mirrors CODENAME   Where the host gets Debian itself. It needs no apt-get update.
debian_mirrors() {
	# shellcheck disable=SC2016
	apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
		awk -v suites="^($1|(old)*stable|testing|unstable|sid)$" \
			'$2 ~ suites && !seen[$1]++ { print $1 }'
}

on_debian() {
	grep -qsx 'ID="\?debian"\?' /etc/os-release
}

# Usage: fetch_suite SUITE DIRECTORY PACKAGE...   unpack_debian, from another Debian release.
fetch_suite() {
	local codename mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
	codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	for mirror in $(debian_mirrors "${codename:-sid}"); do
		unpack_debian "$2" "$(dpkg --print-architecture)" \
			"deb [signed-by=$keyring] $mirror $1 main" "${@:3}" && return
	done
	return 1
}

# Debian testing's llama-server has a module for each kind of CPU. Delete the tree to get a newer.
setup_llama() (
	tree=.deps/llama.cpp
	[[ ${ENGINE:-yes} == no || ${KVYARD_LLAMA_SERVER:-} || -x $tree/llama-server ]] && return
	command -v llama-server >/dev/null && return
	on_debian || no_llama "fetches one by itself only on Debian"
	echo "Unpacking Debian testing's llama-server into $tree"
	mkdir -p .deps
	work=$(mktemp -d "$PWD/$tree.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	fetch_suite testing "$work" llama.cpp-tools ||
		no_llama "no Debian mirror in apt's sources gave it llama.cpp-tools of Debian testing"
	scripts/pack_llama.sh "$work"/{apt/archives,root,tree} ||
		no_llama "that of Debian testing could not be made to run here"
	# Another make may have been quicker.
	mv -T "$work/tree" "$tree" 2>/dev/null || [[ -x $tree/llama-server ]] ||
		die "$tree is incomplete: delete it, and run make again"
)

# Usage: nats_can_sync PROGRAM   Whether it runs, and is nats-server 2.10 or later.
nats_can_sync() {
	[[ $("$1" --version 2>/dev/null) =~ v([0-9]+)\.([0-9]+) ]] &&
		((BASH_REMATCH[1] > 2 || (BASH_REMATCH[1] == 2 && BASH_REMATCH[2] >= 10)))
}

# Usage: fetch_nats DIRECTORY   Into DIRECTORY/tree. Of the host, the program needs only libc.
fetch_nats() {
	# Without the second, apt would choose all of systemd.
	fetch_suite testing "$1" nats-server systemd-standalone-sysusers &&
		install -d -m 755 "$1/tree" &&
		install "$1/root/usr/sbin/nats-server" "$1/tree" &&
		install -m 644 "$1/root/usr/share/doc/nats-server/copyright" "$1/tree/licence.txt" &&
		dpkg-deb --field "$1"/apt/archives/nats-server_*.deb Package Version Built-Using |
		install -m 644 /dev/stdin "$1/tree/packages.txt" &&
		nats_can_sync "$1/tree/nats-server"
}

# Debian 12 has 2.9, which works but does not sync. Delete the tree to get a newer.
setup_nats_server() (
	tree=.deps/nats
	PATH=$PATH:/usr/sbin
	[[ ${KVYARD_NATS_SERVER:-} || -x $tree/nats-server ]] && return
	nats_can_sync nats-server && return
	mkdir -p .deps
	work=$(mktemp -d "$PWD/$tree.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	if on_debian && echo "Unpacking Debian testing's nats-server into $tree" && fetch_nats "$work"; then
		# Another make may have been quicker.
		mv -T "$work/tree" "$tree" 2>/dev/null || [[ -x $tree/nats-server ]] ||
			die "$tree is incomplete: delete it, and run make again"
	else
		echo "Going on without nats-server 2.10 or later. For \`kvyard up\` or a NATS host," \
			"put one from nats.io on PATH." >&2
	fi
)

# The programs, library and Python package of 0.1.0, which tests compare with and upgrade. They need
# b9222 and the git history.
setup_release() (
	home=.deps/release-0.1.0
	[[ -e .deps/llama/complete ]] || return 0
	git cat-file -e "$RELEASE_COMMIT^{commit}" 2>/dev/null || return 0
	# The engine stops starting when the checkout moves, since it names libllama's directory.
	"$home/kvyard-engine-llama" --help &>/dev/null && [[ -e $home/prefill ]] && return
	echo "Building release 0.1.0 into $home"
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	git archive "$RELEASE_COMMIT" | tar -x -C "$work"
	meson setup "$work/build" "$work" --buildtype=plain -Dcuda=disabled -Dengine=enabled \
		"-Dllama_prefix=$(realpath .deps/llama)" >"$work/log" || die "$(cat "$work/log")"
	for program in kvyard kvyard-engine-llama; do
		ninja -C "$work/build" "$program" >"$work/log" || die "$(cat "$work/log")"
		install -D "$work/build/$program" "$home/$program.new"
		mv "$home/$program.new" "$home/$program"
	done
	ninja -C "$work/build" src/client/libkvyard.so.0.1.0 >"$work/log" || die "$(cat "$work/log")"
	install "$work/build/src/client/libkvyard.so.0.1.0" "$home/libkvyard.so.0"
	# The package as its wheel lays it out.
	mkdir -p "$home/python"
	cp -r "$work/python/kvyard" "$home/python"
	cp "$home/libkvyard.so.0" "$home/python/kvyard/libkvyard.so"
	echo '{"cuda": false}' >"$home/python/kvyard/build.json"
	cc -I "$work/include" "$work/examples/prefill.c" "$home/libkvyard.so.0" -o "$home/prefill"
)

setup_python() {
	cmp -s requirements-dev.txt .deps/venv/installed.txt && return
	debian python3-venv
	echo "Installing Python packages into .deps/venv: $(xargs <requirements-dev.txt)"
	python3 -m venv .deps/venv
	.deps/venv/bin/python -m pip install -q -r requirements-dev.txt
	cp requirements-dev.txt .deps/venv/installed.txt
}

# The makers' wheel needs a GPU. With the CPU build's libraries it starts, and cannot compute.
setup_newest_vllm() {
	local home=.deps/vllm-newest
	[[ -e $home/complete-$VLLM_NEWEST ]] && return
	echo "Unpacking vLLM $VLLM_NEWEST into $home"
	rm -rf "$home"
	.deps/engines/bin/python -m pip install -q --no-deps --no-compile --only-binary :all: \
		--target "$home" "vllm==$VLLM_NEWEST"
	find "$home" -name '*.so' -delete
	cp .deps/engines/lib/python*/site-packages/vllm/*.so "$home/vllm"
	touch "$home/complete-$VLLM_NEWEST"
}

setup_engines() {
	local wanted alias model=.deps/models/SmolLM2-135M-Instruct
	wanted=$(cat tests/engines/{requirements,overrides}.txt)
	if [[ $(cat .deps/engines/installed.txt 2>/dev/null) != "$wanted" ]]; then
		debian python3-venv libnuma1 git
		echo "Installing tests/engines/requirements.txt into .deps/engines (about 6 GB)"
		python3 -m venv .deps/engines
		# pip cannot override a requirement.
		.deps/engines/bin/python -m pip install -q uv
		.deps/engines/bin/uv pip install -q --system-certs -p .deps/engines \
			-r tests/engines/requirements.txt --override tests/engines/overrides.txt
		# The vllm command looks up its version under that name.
		alias=$(echo .deps/engines/lib/python*/site-packages)/vllm-0.32.0+cpu.dist-info
		mkdir -p "$alias"
		printf 'Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0+cpu\n' >"$alias/METADATA"
		echo "$wanted" >.deps/engines/installed.txt
	fi
	setup_newest_vllm
	conda_forge .deps/seaweedfs seaweedfs
	[[ -e $model/complete ]] && return
	.deps/engines/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$model" \
		--include '*.json' --include model.safetensors
	touch "$model/complete"
}

# Usage: unpack_service PACKAGE PROGRAM   Into .deps/PACKAGE, since installing it would start it.
unpack_service() {
	[[ -x .deps/$1/$2 ]] && return
	echo "Unpacking Debian's $1 into .deps/$1"
	mkdir -p ".deps/$1"
	(
		cd ".deps/$1"
		apt-get download -qq "$1"
		dpkg -x "$1"_*.deb .
		rm "$1"_*.deb
	)
}

setup_test() {
	debian faketime openssl redis-tools zsh fish mandoc iproute2 nftables
	debian systemd bubblewrap socat curl jq
	conda_forge .deps/deploy docker-compose
	[[ ${ENGINE:-yes} == no ]] || conda_forge .deps/llama "$LLAMA_PACKAGE"
	debian chromium-headless-shell fonts-dejavu-core
	unpack_service prometheus usr/bin/promtool
	unpack_service nginx usr/sbin/nginx
}

# For scripts/check_oldest.sh: the headers of Ubuntu 22.04's versions, or the nearest before them.
setup_oldest() (
	home=.deps/oldest
	[[ -e $home/complete || $(uname -m) != x86_64 ]] && return
	conda_forge $home/conda --no-deps libcurl=7.81.0 openssl=3.0.2 libmicrohttpd=0.9.75 \
		sysroot_linux-64=2.34 kernel-headers_linux-64=5.14.0 cuda-{cudart,crt,driver}-dev_linux-64=12.6
	[[ -e $home/conda/complete ]] || return 0
	echo "Unpacking Debian 11's libraries into $home"
	fetch_suite bullseye "$PWD/$home" protobuf-c-compiler uthash-dev \
		lib{event,gnutls28,isal,jansson,protobuf-c,yaml}-dev || return 0
	rm -r $home/apt
	debian gcc-11
	touch $home/complete
)

setup_deb() {
	debian debhelper dpkg-dev make
}

setup_packages() {
	debian git curl jq lintian debootstrap qemu-system-x86 e2fsprogs
}

setup_lint() {
	debian clang-format clang-tidy shellcheck git
}

setup_fuzz() {
	debian clang libclang-rt-dev
}

setup_bench() {
	debian rsync redis-server fio openssl wrk curl
	unpack_service nginx usr/sbin/nginx
}

setup_plots() {
	.deps/venv/bin/python -m pip install -q matplotlib
}

setup_mooncake() {
	debian python3-venv iproute2
	[[ $(cat .deps/mooncake/installed.txt 2>/dev/null) == "$MOONCAKE_PACKAGE" ]] && return
	echo "Installing $MOONCAKE_PACKAGE into .deps/mooncake"
	python3 -m venv .deps/mooncake
	.deps/mooncake/bin/python -m pip install -q "$MOONCAKE_PACKAGE"
	echo "$MOONCAKE_PACKAGE" >.deps/mooncake/installed.txt
}

for part in "$@"; do
	"setup_$part"
done
