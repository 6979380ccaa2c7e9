# From the checkout's root:  docker build -f docker/Dockerfile --target TARGET -t NAME .
#   worker        the worker with NumPy alone
#   worker-jax    the worker with JAX
#   worker-torch  the worker with PyTorch
#   airflow       Airflow with the DAGs and every provider

# Any Debian image with Python 3.11 or later and its venv module. TPU Sync needs 3.12.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS python
RUN python3 -m venv /opt/venv && useradd --uid 10001 --user-group --create-home raiden
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM python AS wheel
RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3-dev
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source
RUN pip install --no-deps --root /package /wheel/*.whl

# The frameworks come before the package, so that a new build is one small layer.
FROM python AS requirements
COPY raiden_perf/worker-requirements.txt /opt/
RUN pip install --requirement /opt/worker-requirements.txt
WORKDIR /home/raiden
CMD ["raiden-perf", "--help"]

FROM requirements AS worker
COPY --from=wheel /package/opt /opt
USER 10001:10001

FROM requirements AS worker-jax
ARG JAX="jax[tpu]"
RUN set -f && pip install ${JAX}
COPY --from=wheel /package/opt /opt
USER 10001:10001

FROM requirements AS worker-torch
# torch_xla does not declare the version of torch that it needs.
ARG TORCH="torch==2.9.0 torch_xla[tpu]==2.9.0"
RUN set -f && pip install ${TORCH}
COPY --from=wheel /package/opt /opt
USER 10001:10001

FROM python AS airflow
# git resolves a build's branch to a commit.
RUN apt-get update && apt-get install --yes --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /opt/
COPY --from=wheel /wheel /opt/
RUN pip install --constraint /opt/constraints.txt \
        "$(echo /opt/*.whl)[celery,cloud-tpu,compute-engine,gcs,kubernetes,postgres,ssh]" \
    && ln -s "$(echo /opt/venv/lib/python3*/site-packages/raiden_perf/dags)" /opt/dags \
    && install --directory --owner raiden --group raiden /var/lib/raiden-perf
ENV RAIDEN_PERF_HOME=/var/lib/raiden-perf \
    AIRFLOW_HOME=/var/lib/raiden-perf/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=False
USER 10001:10001
WORKDIR /home/raiden
CMD ["airflow", "--help"]
