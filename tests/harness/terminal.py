"""A terminal for a process under test."""

import os
import threading
import tty
from contextlib import contextmanager, suppress


@contextmanager
def terminal_into(path):
    """Gives a descriptor to start a process with. What it prints there goes to the file until it ends."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    file = path.open("wb", buffering=0)

    def copy():
        with file, suppress(OSError):  # which is how Linux tells that the other end is closed
            while chunk := os.read(ours, 1 << 16):
                file.write(chunk)
        os.close(ours)

    threading.Thread(target=copy, daemon=True).start()
    try:
        yield theirs
    finally:
        os.close(theirs)
