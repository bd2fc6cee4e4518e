"""Makes transfers with markers, deletes them and compacts, amid the faults."""

import time
from collections import Counter

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.harness import topics, traces
from tests.harness.engine import Engine, path_of
from tests.harness.waiting import eventually

_BETWEEN_COMPACTS_S = 8
_LAST_COMPACT_WITHIN_S = 300


class Eraser:
    def __init__(self, cluster, new_transfer):
        """`new_transfer` takes a marker for the parameters, and gives an id and a body."""
        self.statuses = Counter()  # of the compacts
        self._cluster, self._new_transfer = cluster, new_transfer
        self._submitted, self._deleted = {}, {}  # markers by id
        self._found = []
        self._next_s = 0.0

    def act(self, chance):
        engine = Engine(chance.choice(self._cluster.nodes).url)
        for transfer_id in list(self._submitted):
            if engine.request("DELETE", f"/v1/admin/executions/{transfer_id}").status == 200:
                self._deleted[transfer_id] = self._submitted.pop(transfer_id)
        transfer_id, body = self._new_transfer(chance, marker := traces.new_marker())
        if engine.request("PUT", path_of(transfer_id), body).status == 201:
            self._submitted[transfer_id] = marker
        if self._deleted and time.monotonic() >= self._next_s:
            began_ms, status = time.time() * 1000, engine.request("POST", "/v1/admin/compact").status
            self.statuses[status] += 1
            self._next_s = time.monotonic() + _BETWEEN_COMPACTS_S
            if status == 200:
                # A node that was cut off may add records later, and keeps its files until it is back.
                older = [
                    each.value for each in topics.read(self._cluster, "inbox") if each.timestamp < began_ms
                ]
                left = traces.found_in(b"".join(older), self._deleted)
                self._found += [f"{each} is in the inbox after a compact" for each in sorted(left)]

    def findings(self, engine):
        """Call it once everything has finished, and every node runs."""
        yield from self._found
        eventually(
            lambda: engine.request("POST", "/v1/admin/compact").status == 200,
            "a compact",
            _LAST_COMPACT_WITHIN_S,
        )
        print(f"compacts, by status: {dict(self.statuses)}; markers: {len(self._deleted)}", flush=True)
        places = {
            node.folder.name: traces.in_files(node.data_dir, self._deleted) for node in self._cluster.nodes
        }
        for place, found in (places | traces.in_topics(self._cluster, self._deleted)).items():
            if found:
                yield f"{place} has deleted transfers: {found}"
        inbox = ConfigResource(ConfigResourceType.TOPIC, self._cluster.topic("inbox"), {"segment.ms": None})
        (answer,) = topics.administer(self._cluster, lambda admin: admin.describe_configs([inbox]))
        if (segment_ms := answer.resources[0][-1][0][1]) != "21600000":
            yield f"the inbox is left with segment.ms={segment_ms}"
