# libtpu compiles for a TPU without one. It gets an environment of its own, with the Python and
# the JAX that TPU Sync needs: 1.3 GB, kept outside the checkout.
TPU_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/raiden-perf/tpu-compile
TPU_PYTHON ?= env PYENV_VERSION=3.12 python3.12
TPU_PACKAGES := jax[tpu]==0.11.0 pytest pytest-timeout pytest-xdist

.PHONY: test-tpu-compile test-tpu-compile-slow tpu-env

test-tpu-compile: TPU_MARKS := not slow
test-tpu-compile-slow: TPU_MARKS := slow

# libtpu looks for the cloud's metadata server, so it runs where there is no network. That
# environment takes this package from the checkout, and its entry points from a copy.
test-tpu-compile test-tpu-compile-slow: setup tpu-env
	rm -rf build/tpu-metadata && mkdir -p build/tpu-metadata
	cp -r .venv/lib/python*/site-packages/raiden_perf-*.dist-info build/tpu-metadata
	PYTHONPATH=build/tpu-metadata unshare --map-root-user --net \
		"$(TPU_ENV)/bin/python" -m pytest -q -n 2 --noconftest -m "$(TPU_MARKS)" \
		tests/tpu/compile_checks.py

# Stamped by what it holds and not by a date, since every fresh checkout is newer than it.
tpu-env:
	@wanted="$(TPU_PACKAGES) $$(cksum < raiden_perf/worker-requirements.txt)"; \
	if [ "$$wanted" != "$$(cat "$(TPU_ENV)/installed" 2>/dev/null)" ] \
		|| ! "$(TPU_ENV)/bin/python" -c '' 2>/dev/null; then \
		echo "Setting up $(TPU_ENV), with the Python 3.12 that TPU_PYTHON names." && \
		$(TPU_PYTHON) -m venv --clear "$(TPU_ENV)" && \
		"$(TPU_ENV)/bin/python" -m pip install --quiet --no-compile $(TPU_PACKAGES:%='%') \
			--requirement raiden_perf/worker-requirements.txt && \
		echo "$$wanted" > "$(TPU_ENV)/installed"; \
	fi
