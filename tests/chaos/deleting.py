"""Deletes transfers while retention does too, and then submits them again."""

from collections import Counter

from tests.harness import topics
from tests.harness.engine import Engine, path_of

RETENTION = {
    "OBELISK__MAINTENANCE__GC__RETENTION__EXECUTIONS__ENABLED": "true",
    "OBELISK__MAINTENANCE__GC__RETENTION__EXECUTIONS__MAX_AGE__SECONDS": "30",
    "OBELISK__MAINTENANCE__GC__INTERVAL__SECONDS": "2",
}
_NEWEST = 100


class Deleter:
    def __init__(self, cluster, bodies):
        """`bodies` has each submission, by id."""
        self.deleted = set()
        self.statuses = Counter()  # of the deletes
        self.wrong_answers = []
        self._cluster, self._bodies = cluster, bodies

    def act(self, chance):
        if not (recent := list(self._bodies)[-_NEWEST:]):
            return
        transfer_id = chance.choice(recent)
        first, second = (Engine(chance.choice(self._cluster.nodes).url) for _ in range(2))
        if chance.random() < 0.05:
            job = {"action": "delete", "filter": {"execution_id_prefix": transfer_id[:-17]}}
            first.request("POST", "/v1/jobs", job)
            return
        status = first.request("DELETE", f"/v1/admin/executions/{transfer_id}").status
        self.statuses[status] += 1
        if status == 200:
            self.deleted.add(transfer_id)
            body = self._bodies[transfer_id]
            if (reply := second.request("PUT", path_of(transfer_id), body)).status not in (410, 503):
                self.wrong_answers.append(f"{transfer_id} was deleted, and a repeat got {reply.status}")
            record = body | {"execution_id": transfer_id}
            topics.write(self._cluster, "submissions", record, options={"request_timeout_ms": 10_000})

    def findings(self, engine, published_ids):
        """Call it once everything has finished. The audit sees whether deleted work has run again."""
        yield from self.wrong_answers
        for transfer_id in sorted(each for each in published_ids if "." not in each):
            status = engine.request("GET", path_of(transfer_id)).status
            if status != 410 and (status != 200 or transfer_id in self.deleted):
                yield f"{transfer_id} gives {status}; deleted by hand: {transfer_id in self.deleted}"
