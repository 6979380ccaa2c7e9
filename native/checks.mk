# The engine's build and checks. The Makefile includes this file.
BIN ?= .venv/bin
NATIVE_JOBS ?= $(shell nproc)

.PHONY: native

native:
	@test -f build/native/Makefile || cmake -S . -B build/native -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_CXX_FLAGS=-Werror -DPython_EXECUTABLE=$(abspath $(BIN)/python) \
	    -Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir)
	@cmake --build build/native -j $(NATIVE_JOBS)
	@for f in build/native/native/_native*.so; do cp $$f raiden_perf/.n.so && mv raiden_perf/.n.so raiden_perf/$${f##*/}; done
