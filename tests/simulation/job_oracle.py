"""Checks that a job acts once on each execution that matched, and on no other."""

from collections import Counter, defaultdict

from tekhen.formats import events
from tekhen.formats.tables import EXECUTIONS, JOB_PARTS, JOBS
from tests.simulation.promises import JOB_ONCE, require


class JobOracle:
    def __init__(self):
        self.unfinished = set()
        # By job and partition: the unfinished executions of each state since the last listing began.
        self._views = {}
        self._open = defaultdict(set)  # by partition
        self._listed = {}
        self._whole = set()
        self._began_us = {}
        self._created_us = {}
        self._acted = defaultdict(Counter)

    def after(self, partition, event, verdict, state):
        """Every simulated job takes all unfinished executions, as they were at one moment."""
        for table, _, _, _, row in state.changes():
            if table is EXECUTIONS and row is not None:
                self._created_us[row.id] = row.created_us
                is_match = row.phase != "finished" and row.kind != "cron"
                (self._open[partition].add if is_match else self._open[partition].discard)(row.id)
        for key, views in self._views.items():
            if key[1] == partition and key not in self._whole:
                views.append(frozenset(self._open[partition]))
        if verdict.code is not events.VerdictCode.ACCEPTED or not isinstance(event, events.JobEvent):
            return
        key = event.job_id, partition
        match event:
            case events.JobCreated():
                self.unfinished.add(event.job_id)
                self._created_us[event.job_id] = state.get(JOBS, JOBS.key(event.job_id)).created_us
            case events.JobListingBegan():
                self._views[key], self._listed[key] = [frozenset(self._open[partition])], []
                began_us = state.get(JOB_PARTS, JOB_PARTS.key(event.job_id)).listing_began_us
                self._began_us[key] = began_us
            case events.JobListed():
                created_us = self._created_us[event.job_id]
                later = [each for each in event.ids if self._created_us[each] > created_us + 1000]
                is_late = self._began_us[key] > created_us + 1_000_000
                require(not (is_late and later), JOB_ONCE, f"{key} listed {later}, which came after it")
                self._listed[key] += event.ids
            case events.JobActed():
                self._note_action(key, event)
            case events.JobReported():
                self._note_report(state.get(JOBS, JOBS.key(event.job_id)))

    def _note_action(self, key, event):
        if key not in self._whole:
            self._whole.add(key)
            listed = set(self._listed[key])
            require(any(listed <= view for view in self._views[key]), JOB_ONCE, f"{key} listed {listed}")
            # A late listing leaves out those that are newer than the job.
            missed = frozenset.intersection(*self._views[key]) - listed
            older = [each for each in missed if self._created_us[each] <= self._created_us[event.job_id]]
            require(not older, JOB_ONCE, f"{key} missed {older}")
        for target in event.targets:
            self._acted[event.job_id][target.id] += 1
            is_due = target.id in self._listed[key] and self._acted[event.job_id][target.id] == 1
            require(is_due, JOB_ONCE, f"{event.job_id} acted on {target.id}")

    def _note_report(self, job):
        if job.finished_us is not None:
            self.unfinished.remove(job.id)
            acted = self._acted[job.id].total()
            listed = sum(len(each) for (job_id, _), each in self._listed.items() if job_id == job.id)
            is_complete = job.is_stopped or acted == listed == job.total.matched
            require(is_complete and acted == job.total.handled, JOB_ONCE, f"{acted} of {listed}: {job}")
