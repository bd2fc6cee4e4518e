import time

PATIENCE_S = 60


def eventually(probe, what=None, patience_s=PATIENCE_S):
    """The probe's first true value."""
    deadline = time.monotonic() + patience_s
    pause_s = 0.005
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or probe}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.2)
    return value
