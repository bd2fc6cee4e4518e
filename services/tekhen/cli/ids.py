"""New ids. The library that makes them is imported only by the commands that need one."""


def new_execution_id() -> str:
    from ulid import ULID

    return f"E_{ULID()}"
