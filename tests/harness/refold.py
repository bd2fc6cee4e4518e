"""Compares what stopped nodes have stored with a clean fold of their inboxes."""

from contextlib import closing

from tekhen.formats import envelopes
from tekhen.formats.fold.apply import fold
from tekhen.log.streams import Record
from tekhen.store.partition import PartitionStore
from tests.harness import topics
from tests.harness.state import differing_keys


def differences_from_refold(cluster, scratch):
    """The keys that differ, by node and partition. Each store is compared at the offset where it stopped."""
    partitions = int(cluster.env["OBELISK__KAFKA__PARTITIONS"])
    inboxes = {number: [] for number in range(partitions)}
    for record in topics.read(cluster, "inbox"):
        inboxes[record.partition].append(Record(record.offset, record.timestamp, record.value))

    def opened(folder, number):
        return closing(PartitionStore(folder, None, number, partitions, keeps_outputs=True))

    compared = {}
    for number, records in inboxes.items():
        stored = []
        for node in cluster.nodes:
            if (folder := node.data_dir / "state" / f"partition-{number}").exists():
                with opened(folder, number) as store:
                    stored.append((store.cache.next_offset, node.folder.name, dict(store.rocks.scan(b""))))
        with opened(scratch / str(number), number) as clean:
            for next_offset, name, rows in sorted(stored):
                for record in records[clean.cache.next_offset : next_offset]:
                    state = clean.state()
                    fold(state, envelopes.decode(record.payload), record.time_ms)
                    clean.commit(state, record)
                clean.flush()
                compared[name, number] = differing_keys(rows, dict(clean.rocks.scan(b"")))
    return compared
