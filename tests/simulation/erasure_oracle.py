"""Checks that erased trees are nowhere, and that no execution loses its code."""

from contextlib import suppress
from typing import NamedTuple

from cramjam import DecompressionError

from tekhen.formats import events, ids
from tekhen.formats.fold.snapshots import recorded
from tekhen.formats.tables import CLOCKS, TOMBSTONES, parse_key
from tekhen.log.embedded import layout
from tekhen.store import lists, snapshot_chunks
from tests.simulation.deletion_oracle import DeletionOracle
from tests.simulation.nodes import LOG_FOLDER
from tests.simulation.promises import CODE_KEPT, ERASED, require


class Deleted(NamedTuple):
    """Trees, and by partition what the log held when they were noted."""

    roots: frozenset[str]
    inbox_ends: list[int]
    piece_ends: list[int]
    may_be_on_brokers: bool = False


def _has_data(key, roots):
    parsed = parse_key(key) if key.startswith(b"t") else None
    return parsed is not None and key[1:29].decode() in roots and parsed.table not in (CLOCKS, TOMBSTONES)


class ErasureOracle(DeletionOracle):
    def __init__(self, partitions, *, publishes):
        super().__init__(partitions, publishes=publishes)
        self._roots_by_offset = [{} for _ in range(partitions)]
        self._deleted_deployments = set()

    def append(self, partition, record):
        event, verdict = super().append(partition, record)
        if hasattr(event, "id") and not isinstance(event, events.DeleteRequested):
            self._roots_by_offset[partition][record.offset] = ids.root_id(event.id)
        if isinstance(event, events.DeploymentDeletionCopied):
            self.seen["a deployment's deletion", event.step] += 1
            self._deleted_deployments |= {event.deployment_id} if event.step == "done" else set()
        for store in self._stores if self._deleted_deployments else ():
            needed = {store.state().partition.active_deployment_id} if store.number == partition else set()
            lost = self._deleted_deployments & (needed | lists.deployments_in_use(store).keys())
            require(not lost, CODE_KEPT, f"partition {store.number} needs {lost}")
        return event, verdict

    def note_deleted(self, world):
        inbox_ends = [len(inbox.records) for inbox in world.inboxes]
        return Deleted(frozenset(self._by_operator), inbox_ends, [pieces.end for pieces in world.pieces])

    def check_erased(self, world, deleted):
        self.seen["a compact", "with a deleted tree" if deleted.roots else "with nothing to do"] += 1
        found = self.traces(world, deleted)
        require(not found, ERASED, found)

    def traces(self, world, deleted):
        return [
            *self._in_inboxes(world, deleted),
            *self._in_snapshots(world, deleted),
            *self._in_files(world, deleted),
        ]

    def _in_inboxes(self, world, deleted):
        for inbox, end, roots in zip(world.inboxes, deleted.inbox_ends, self._roots_by_offset, strict=True):
            # Only a whole segment leaves a broker's disk.
            first = max(start for start in inbox.segment_starts if start <= inbox.first)
            for offset in range(
                inbox.first if world.is_embedded or deleted.may_be_on_brokers else first, end
            ):
                if roots.get(offset) in deleted.roots:
                    yield f"offset {offset} of {inbox.name}"

    def _in_snapshots(self, world, deleted):
        for store, pieces, end in zip(self._stores, world.pieces, deleted.piece_ends, strict=True):
            named = {each.snapshot.first_position for each in recorded(store.state())}
            for position, piece in pieces.stored.items():
                if piece.startswith(b"C") and (position < end or position in named):
                    with suppress(DecompressionError):  # It has been miswritten.
                        content = bytes(snapshot_chunks.decompress(piece[1:]))
                        if any(f"t{root}x".encode() in content for root in deleted.roots):
                            yield f"piece {position} of partition {store.number}"

    def _in_files(self, world, deleted):
        for node in world.nodes.values():
            for folder, rocks in node.disk.items():
                keys = [key for key, _ in (*rocks.overwritten, *rocks.scan(b""))]
                if folder == LOG_FOLDER:
                    offsets = (layout.place_of(key)[1] for key in keys if key.startswith(b"inbox-0\0"))
                    roots = (
                        self._roots_by_offset[0].get(each) for each in offsets if each < deleted.inbox_ends[0]
                    )
                    has_any = not deleted.roots.isdisjoint(roots)
                else:
                    has_any = any(_has_data(key, deleted.roots) for key in keys)
                if has_any:
                    yield f"{folder} of {node.name}"
