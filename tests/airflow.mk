# A team's own Airflow, as pip would have resolved it on the day of its release, with the FAB auth
# manager and our lowest declared versions. It gets an environment outside the checkout.
LOWEST_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/raiden-perf/lowest
THEIR_PACKAGES := apache-airflow==3.3.2 apache-airflow-providers-fab==3.9.0
LOWEST_OPTIONS := --quiet --python "$(LOWEST_ENV)/bin/python" --exclude-newer 2026-09-18
OUR_PACKAGE := -C wheel.cmake=false -C editable.mode=inplace --editable ".[postgres,cloud-tpu,kubernetes]"

.PHONY: test-lowest lowest-env

# The night needs root, for its two network namespaces.
test-lowest: setup lowest-env
	"$(LOWEST_ENV)/bin/python" -m pytest -q -m "not full" \
		tests/airflow/lowest_night.py tests/pipeline/test_notify.py tests/store tests/cli/test_main.py

# The dry run fails if installing us would change a package of theirs.
lowest-env: setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python "$(LOWEST_ENV)"
	printf '%s\n' $(THEIR_PACKAGES) apache-airflow-providers-apprise \
		| $(BIN)/uv pip compile $(LOWEST_OPTIONS) --output-file "$(LOWEST_ENV)/theirs.txt" -
	$(BIN)/uv pip install $(LOWEST_OPTIONS) --dry-run --constraint "$(LOWEST_ENV)/theirs.txt" \
		$(OUR_PACKAGE)
	$(BIN)/uv pip install $(LOWEST_OPTIONS) --resolution lowest-direct $(THEIR_PACKAGES) \
		$(OUR_PACKAGE)
	$(BIN)/uv pip install $(LOWEST_OPTIONS) aiosmtpd hypothesis pytest pytest-timeout
