"""A server that runs on another day."""


def shifted_clock(folder, seconds):
    """Variables for the server. Python imports a module named sitecustomize at its start."""
    shift = f"import time; real_ns = time.time_ns; time.time_ns = lambda: real_ns() + {seconds} * 10**9"
    (folder / "sitecustomize.py").write_text(shift)
    return {"PYTHONPATH": str(folder)}
