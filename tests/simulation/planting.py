"""Plants a bug in the engine for the length of a test."""

import inspect
import textwrap


def plant(monkeypatch, function, right, wrong):
    """Replaces a piece of the function's source."""
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@property\n")
    assert source.count(right) == 1
    planted = {}
    exec(source.replace(right, wrong), function.__globals__, planted)
    monkeypatch.setattr(function, "__code__", planted[function.__name__].__code__)
