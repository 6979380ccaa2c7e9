"""The program that runs on a host for each call of the `local`, `ssh` and `cloud_tpu` providers.

Its source travels with every call, so it needs no installing and always matches its caller. It
runs before anything is set up: it may use only the standard library of Python 3.9, and its
modules import each other relatively.

    WORK_DIR/leases/<lease>/lease.json       who holds the host, and until when
    WORK_DIR/leases/<lease>/<job>/           a job's folder; dot files are the agent's own
    WORK_DIR/builds/<id>/                    something installed, kept while it is recent
"""
