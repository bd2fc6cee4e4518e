"""Runs that wait for a lane."""

from tekhen.sandbox.child.runs import Run


class Backlog:
    """Programs take turns, so that a burst for one holds up no other. A program's runs keep their order."""

    def __init__(self) -> None:
        self._runs: dict[int, dict[int, Run]] = {}  # by program, the next to be served first
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, run: Run) -> None:
        self._runs.setdefault(run.loaded.key, {})[run.number] = run
        self._count += 1

    def discard(self, run: Run) -> None:
        runs = self._runs.get(run.loaded.key, {})
        if runs.pop(run.number, None) is not None:
            self._count -= 1
            if not runs:
                del self._runs[run.loaded.key]

    def take(self) -> Run:
        key = next(iter(self._runs))
        runs = self._runs[key] = self._runs.pop(key)
        run = next(iter(runs.values()))
        self.discard(run)
        return run
