# Workers on Python 3.12, which TPU Sync needs, under a pipeline on whichever Python made .venv/.
# The tests' hosts have no network, so what they install comes from a folder of wheels.
# Both are kept outside the checkout, where tests/support/python312.py finds them.
PY312_ENV := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/raiden-perf/workers-3.12
PY312_PACKAGES := jax==0.11.0
PY312_WHEELS := absl-py requests tpu-info==0.7.1 scikit-build-core pybind11 cmake ninja

.PHONY: python312-env

test-full test-slow: python312-env

python312-env:
	@wanted="$(PY312_PACKAGES) $(PY312_WHEELS) $$(cksum < raiden_perf/worker-requirements.txt)"; \
	if [ "$$wanted" != "$$(cat "$(PY312_ENV)/installed" 2>/dev/null)" ] \
		|| ! "$(PY312_ENV)/bin/python" -c '' 2>/dev/null; then \
		echo "Setting up $(PY312_ENV), with the Python 3.12 that TPU_PYTHON names." && \
		$(TPU_PYTHON) -m venv --clear "$(PY312_ENV)" && \
		"$(PY312_ENV)/bin/python" -m pip install --quiet --no-compile $(PY312_PACKAGES) \
			--requirement raiden_perf/worker-requirements.txt && \
		"$(PY312_ENV)/bin/python" -m pip download --quiet --dest "$(PY312_ENV)/wheels" \
			$(PY312_WHEELS) && \
		echo "$$wanted" > "$(PY312_ENV)/installed"; \
	fi
