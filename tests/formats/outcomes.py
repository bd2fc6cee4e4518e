"""What stored records must keep meaning, in forms that do not depend on the layout of `state/`."""

import gzip
import json
from contextlib import closing

import msgspec

from tekhen.formats import envelopes
from tekhen.formats.fold.apply import fold
from tekhen.formats.tables import ENTRIES, RESPONSES, parse_key
from tekhen.log.streams import Record
from tekhen.store.partition import PartitionStore


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def save(path, value):
    path.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))


def of_inbox(folder, number, partitions, records):
    """For each (time, payload): its verdict, and the history entries and responses that it adds."""
    with closing(PartitionStore(folder, None, number, partitions)) as store:
        for offset, (time_ms, payload) in enumerate(records):
            state = store.state()
            verdict = fold(state, envelopes.decode(payload), time_ms)
            added = [
                [parse_key(key).name, table is ENTRIES, int.from_bytes(key[-8:]), row]
                for table, key, _, _, row in state.changes()
                if table in (ENTRIES, RESPONSES)
            ]
            added.sort(key=lambda each: each[:3])
            store.commit(state, Record(offset, time_ms, payload.encode()))
            yield json.loads(msgspec.json.encode([verdict.code, added]))


def of_server(engine, execution_ids):
    return {
        each: {"events": engine.events(each), "responses": engine.responses(each), "logs": engine.logs(each)}
        for each in execution_ids
    }
