# torch_xla pins its own torch, so it gets an environment of its own: 7 GB, kept outside the
# checkout. It links to libpython3.11.so, which Debian has in the package libpython3.11.
XLA_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/raiden-perf/torch-xla
XLA_PACKAGES := torch==2.9.0 torch_xla==2.9.0 hypothesis pytest pytest-timeout

.PHONY: test-xla xla-env

# That environment takes this package from the checkout, and its entry points from a copy.
test-xla: setup xla-env
	PJRT_DEVICE=CPU XLA_PYTHON="$(XLA_ENV)/bin/python" $(BIN)/python -m pytest -q -m xla \
		tests/bench/test_xla_commands.py
	rm -rf build/metadata && mkdir -p build/metadata
	cp -r .venv/lib/python*/site-packages/raiden_perf-*.dist-info build/metadata
	PJRT_DEVICE=CPU PYTHONPATH=build/metadata "$(XLA_ENV)/bin/python" -m pytest -q -m xla \
		tests/devices tests/engines tests/bench/test_dma.py tests/bench/test_attention.py

# Stamped by what it holds and not by a date, since every fresh checkout is newer than it.
xla-env: setup
	@wanted="$(XLA_PACKAGES) $$($(BIN)/python -V) $$(cksum < raiden_perf/worker-requirements.txt)"; \
	if [ "$$wanted" != "$$(cat "$(XLA_ENV)/installed" 2>/dev/null)" ] \
		|| ! "$(XLA_ENV)/bin/python" -c '' 2>/dev/null; then \
		echo "Setting up $(XLA_ENV); the first time, this takes a few minutes." && \
		$(BIN)/python -m venv "$(XLA_ENV)" && \
		"$(XLA_ENV)/bin/python" -m pip install --quiet --no-compile $(XLA_PACKAGES) \
			--requirement raiden_perf/worker-requirements.txt && \
		echo "$$wanted" > "$(XLA_ENV)/installed"; \
	fi
