"""Searches files and topics for markers, also inside compressed data.

LZ4 and Snappy keep the first copy of a random marker as it is. Zstandard does not, so its frames are opened.
"""

import re
import secrets
from contextlib import suppress

import cramjam
from aiokafka.record import MemoryRecords

from tests.harness import topics

PRIVATE_TOPICS = ("inbox", "snapshots", "control", "activities")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def new_marker():
    """Short enough to be a join set's name."""
    return "".join(secrets.choice("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") for _ in range(24))


def _frame_end(content, start):
    flags = content[start + 4]
    is_single_segment = flags >> 5 & 1
    size_bytes = (is_single_segment, 2, 4, 8)[flags >> 6]
    at = start + 5 + (not is_single_segment) + (0, 1, 2, 4)[flags & 3] + size_bytes
    while at < len(content):
        header = int.from_bytes(content[at : at + 3], "little")
        at += 3 + (1 if header >> 1 & 3 == 1 else header >> 3)
        if header & 1:
            break
    return at + 4 * (flags >> 2 & 1)


def _layers(content):
    yield content
    for frame in re.finditer(re.escape(_ZSTD_MAGIC), content):
        with suppress(cramjam.DecompressionError, IndexError):
            whole = content[frame.start() : _frame_end(content, frame.start())]
            yield from _layers(bytes(cramjam.zstd.decompress(whole)))


def found_in(content, markers):
    """The names of those that it has. Half of one counts, since a block may end in the middle."""
    halves = {name: (marker[:12].encode(), marker[12:].encode()) for name, marker in markers.items()}
    return {
        name
        for layer in _layers(content)
        for name, both in halves.items()
        if any(half in layer or half.hex().upper().encode() in layer for half in both)
    }


def in_files(folder, markers):
    """By file, for those that have any."""
    found = {}
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if names := found_in(file.read_bytes(), markers):
                found[str(file.relative_to(folder))] = names
    return found


def in_topics(cluster, markers, names=PRIVATE_TOPICS):
    """What a consumer can read, by topic."""
    contents = {name: [record.value or b"" for record in topics.read(cluster, name)] for name in names}
    found = {name: found_in(b"".join(values), markers) for name, values in contents.items()}
    return {name: each for name, each in found.items() if each}


def in_segments(broker, cluster, markers):
    """What the private topics have on a broker's disk, by topic. It includes what has been trimmed."""
    found = {}
    for name in PRIVATE_TOPICS:
        for file in (broker.folder / "data").glob(f"{cluster.topic(name)}-*/*.log*"):
            with suppress(FileNotFoundError):
                batches, values = MemoryRecords(file.read_bytes()), []
                while batches.has_next():
                    values += [record.value or b"" for record in batches.next_batch()]
                if names := found_in(b"".join(values), markers):
                    found.setdefault(name, set()).update(names)
    return found
