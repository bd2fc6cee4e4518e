"""The entry point of `tekhen` and `obelisk`."""

import signal


def main() -> None:
    # Imports take most of a client command's time, and Ctrl-C among them would print a traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from tekhen.cli.program import run_program

    signal.signal(signal.SIGINT, handler)
    run_program()
