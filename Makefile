# meson builds; this file only names tasks.
PYTHON := .deps/venv/bin/python
SIM := tests/sim/kvyard-sim

.PHONY: all install deb build-test python demo test test-engines test-packages lint docs format \
	sim build-sim sim-mutants chaos freeze fuzz bench plots gpu-check check-aarch64 \
	check-oldest clean

all:
	@scripts/build.sh build

# After `make`, or `make PREFIX=...`, so that root builds nothing.
install:
	meson install -C build --no-rebuild
	@if [ "$$(id -u)" = 0 ] && [ -z "$$DESTDIR" ]; then ldconfig; fi

deb:
	@scripts/deb.sh

build-test:
	@scripts/build.sh build-test -Dtests=true -Dbenchmarks=true -Db_sanitize=address,undefined \
		-Doptimization=1 -Db_lundef=false

python:
	@scripts/setup.sh python

demo: all python
	@$(PYTHON) scripts/demo.py

test: build-test python
	@scripts/setup.sh test release
	ninja -C build-test $(SIM)
	meson test -C build-test --print-errorlogs
	$(PYTHON) -m pytest -q -n 4 --dist loadfile --durations 15

# Real engines from PyPI, in an environment of their own. ONLY=vllm picks tests by name.
test-engines: all
	@scripts/setup.sh engines
	TEST_BUILD=build .deps/engines/bin/python -m pytest -q -s --timeout 2400 tests/engines -k '$(ONLY)'

# Installs from a clone, and the packages into a virtual machine. Needs root.
test-packages: python
	@scripts/setup.sh packages
	$(PYTHON) -m pytest -q --timeout 3600 tests/packages -k '$(ONLY)'

lint: build-test python
	@scripts/setup.sh lint
	scripts/lint.sh

docs: all
	build/kvyard manual settings >docs/settings.md

format: python
	git ls-files -co --exclude-standard '*.c' '*.h' | xargs clang-format -i
	.deps/venv/bin/ruff check -q --select I --fix .
	.deps/venv/bin/ruff format -q .

build-sim:
	@ENGINE=no ONLY_TARGET=$(SIM) scripts/build.sh build-sim -Dtests=true -Dcuda=disabled >&2

# SEEDS=N runs that many, from FROM on. SEED=S replays one with its trace; TRACE=wire adds messages.
sim: build-sim
ifdef SEED
	@build-sim/$(SIM) --from $(SEED) --trace $(or $(TRACE),story)
else
	@build-sim/$(SIM) --from $(or $(FROM),1) --seeds $(or $(SEEDS),1000)
endif

# Plants bugs in copies of the product's files, and fails unless the simulation catches each.
sim-mutants: build-sim python
	@$(PYTHON) tests/sim/mutants.py build-sim $(ONLY)

# Faults under load, in network namespaces. State and logs stay in build/chaos.
chaos: all python
	@scripts/setup.sh test
	rm -rf build/chaos
	PYTHONPATH=scripts $(PYTHON) tests/chaos/run.py --build build --dir build/chaos \
		--minutes $(or $(MINUTES),30) --seed $(or $(SEED),1)

# Keeps this version's formats and names, for the tests of later ones.
freeze: all python
	PYTHONPATH=scripts:tests/integration $(PYTHON) tests/frozen/freeze.py \
		tests/frozen/$$(build/kvyard --version | cut -d ' ' -f 2)

fuzz:
	scripts/fuzz.sh

bench: python
	@scripts/build.sh build -Dbenchmarks=true
	PYTHONPATH=scripts $(PYTHON) bench/run.py $(ONLY)

plots: python
	@scripts/setup.sh plots
	$(PYTHON) bench/plots.py docs/benchmarks.md docs/benchmarks.svg

# Builds one program to copy to a GPU host.
gpu-check:
	@ENGINE=no ONLY_TARGET=tests/unit/gpu/kvyard-gpu-check \
		scripts/build.sh build-gpu -Dcuda=enabled
	strip -o build-gpu/kvyard-gpu-check build-gpu/tests/unit/gpu/kvyard-gpu-check

# Cross-builds for aarch64, and runs that under qemu in a cluster with the native build.
check-aarch64: all python
	@scripts/setup.sh aarch64
	@ENGINE=no scripts/build.sh build-aarch64 --cross-file .deps/aarch64/cross.ini -Dcuda=disabled
	ninja -C build-aarch64 tests/aarch64/derive
	$(PYTHON) -m pytest -q tests/aarch64

# Compiles against the headers of the oldest supported libraries, which are JetPack 6's.
check-oldest:
	@scripts/setup.sh build oldest
	scripts/check_oldest.sh

clean:
	rm -rf build build-*
