"""Waiting for something that another process does."""

import time


def wait_for(probe, what="it", timeout_s=120):
    """The probe's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.01
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)
    return value
