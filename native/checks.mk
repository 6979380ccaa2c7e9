# The engine's build and checks. The Makefile includes this file, and defines BIN.
SET_UP ?= .venv/installed
NATIVE_JOBS ?= $(shell nproc)
NATIVE_SOURCES := $(wildcard native/*/*.cc native/*/*.h)
# Turn it off for a compiler that is newer than the project.
WARNINGS_AS_ERRORS ?= ON
CMAKE := $(BIN)/cmake
BUILD := MAKEFLAGS=--no-print-directory $(CMAKE) --build
CONFIGURE := $(CMAKE) -S . --log-level=WARNING -DCMAKE_TARGET_MESSAGES=OFF
SANITIZED := $(CONFIGURE) -DRAIDEN_PYTHON=OFF -DCMAKE_CXX_COMPILER=clang++
# The sanitizers of older compilers cannot cope with a newer kernel's address randomisation.
RUN_SANITIZED := setarch --addr-no-randomize

.PHONY: native native-lint native-test bench

native: build/native/installed $(BIN)/h2h_benchmark_runner

# Files are renamed into place, so that a process that has the old one loaded is not hurt.
build/native/installed: $(NATIVE_SOURCES) CMakeLists.txt native/CMakeLists.txt | $(SET_UP)
	@echo "Building the native engine."
	@$(CONFIGURE) -B build/native -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_COMPILE_WARNING_AS_ERROR=$(WARNINGS_AS_ERRORS) \
	    -DPython_EXECUTABLE="$(abspath $(BIN)/python)" \
	    -Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	@$(BUILD) build/native -j $(NATIVE_JOBS)
	@for module in build/native/native/_native*.so; do \
	    cp $$module $@.so && mv $@.so raiden_perf/$${module##*/}; done
	@touch $@

$(BIN)/h2h_benchmark_runner: build/native/installed
	@cp build/native/native/h2h_benchmark_runner $@.new && mv $@.new $@

native-lint: | $(SET_UP)
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

# The second build also takes the path of processors without AVX2.
native-test: | $(SET_UP)
	$(SANITIZED) -B build/asan -DRAIDEN_SANITIZERS=address,undefined -DCMAKE_CXX_FLAGS=-Werror
	$(BUILD) build/asan -j $(NATIVE_JOBS) --target engine_tests frame_fuzzer
	$(RUN_SANITIZED) build/asan/native/engine_tests
	rm -rf build/asan/corpus && mkdir build/asan/corpus
	cd build/asan && $(RUN_SANITIZED) native/frame_fuzzer corpus \
	    -seed=1 -runs=200000 -max_len=512 -verbosity=0 -print_funcs=0 -print_final_stats=1
	$(SANITIZED) -B build/tsan -DRAIDEN_SANITIZERS=thread -DCMAKE_CXX_FLAGS=-DRAIDEN_PORTABLE
	$(BUILD) build/tsan -j $(NATIVE_JOBS) --target engine_tests
	$(RUN_SANITIZED) build/tsan/native/engine_tests

bench: native
	@$(BIN)/python -m speed_checks.engine $(ARGS)
