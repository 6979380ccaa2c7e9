"""The order of a pool's steps. It imports nothing, so that parsing a DAG stays cheap."""

_PREPARING = ("lease", "provision", "preflight")

#: For each kind of run. A stage ends at its first failure, and the next is taken all the same.
STAGES: dict[str, tuple[tuple[str, ...], ...]] = {
    "nightly": (
        (*_PREPARING, "start_sender", "start_receiver", "await_pair"),
        ("ingest", "judge", "confirm"),
        ("release",),
    ),
    "build_check": ((*_PREPARING, "compare"), ("ingest",), ("release",)),
    "bisect": ((*_PREPARING, "bisect"), ("ingest",), ("release",)),
}
