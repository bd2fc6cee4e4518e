"""What the control stream's records say: deployments, activations, deletions and function pauses."""

from typing import NamedTuple

from msgspec.structs import replace

from tekhen.deployment.model import Package
from tekhen.formats.control_records import (
    DeletionStep,
    DeploymentActivated,
    DeploymentDeletion,
    DeploymentEnqueued,
    DeploymentStored,
    FormatRaised,
    FunctionPauseSet,
    InboxBegun,
    SourceStarted,
)
from tekhen.formats.events import DeploymentDeletionCopied, FunctionsPaused
from tekhen.protocol.errors import Unavailable
from tekhen.registry.audit_trail import AuditTrail
from tekhen.registry.files import Files

KeptRecord = (
    FormatRaised
    | InboxBegun
    | SourceStarted
    | DeploymentStored
    | DeploymentActivated
    | DeploymentEnqueued
    | DeploymentDeletion
    | FunctionPauseSet
)
# These count only in the state that their writer knew.
ConditionalChange = DeploymentEnqueued | FunctionPauseSet


class DeploymentDeleted(Unavailable):
    """It happened while the caller was at work. Starting over shows what is true now."""

    def __init__(self, deployment_id: str) -> None:
        super().__init__(f"{deployment_id} has been deleted")


class Activation(NamedTuple):
    control_offset: int
    stored: DeploymentStored  # without functions, crons and files once it is deleted
    time_ms: int


class ControlState:
    def __init__(self, files: Files) -> None:
        self.activations: list[Activation] = []
        self._newest_follows = 0  # of the accepted activations
        self.enqueued_id: str | None = None
        self.switch_count = 0  # of activations and enqueuings
        self.function_pauses = FunctionsPaused()
        self.is_paused_by_backup = False
        # By deployment id: when it was stored, and when it was last activated.
        self.stored_ms: dict[str, int] = {}
        self.activated_ms: dict[str, int] = {}
        self.activated_by: dict[str, str | None] = {}
        self.inactive_since_ms: dict[str, int] = {}  # when it was stored, or last replaced
        self.deleted: set[str] = set()
        self.begun_deletions: dict[str, str] = {}  # attempts, by deployment id
        self.deletion_steps: list[DeploymentDeletionCopied] = []  # for the inboxes
        self._deletion_attempts: dict[str, str | None] = {}  # who began each
        self.audit_trail = AuditTrail()
        self._accepted_changes: set[ConditionalChange] = set()  # so that a writer knows if its own counted
        self.stored: dict[str, DeploymentStored] = {}
        self._ids_by_digest: dict[str, str] = {}
        self.source_starts: dict[str, SourceStarted] = {}
        self.inbox_began_ms: dict[int, int] = {}  # by partition
        self._newest_format = 0  # of the records that were accepted
        self._files = files

    @property
    def active_id(self) -> str | None:
        return self.activations[-1].stored.deployment_id if self.activations else None

    def id_of(self, package: Package) -> str | None:
        """Of several deployments with this content, the one that was active last."""
        return self._ids_by_digest.get(package.digest)

    def _accept(self, offset: int, time_ms: int, content: KeptRecord) -> bool:
        match content:
            case InboxBegun():
                self.inbox_began_ms = content.first_record_ms | self.inbox_began_ms
            case SourceStarted():
                if content.group in self.source_starts:
                    return False
                self.source_starts[content.group] = content
            case DeploymentStored():
                is_known = content.only_new_content and content.digest in self._ids_by_digest
                if is_known or content.deployment_id in self.stored or content.deployment_id in self.deleted:
                    return False
                self.inactive_since_ms[content.deployment_id] = time_ms
                self.stored[content.deployment_id], self.stored_ms[content.deployment_id] = content, time_ms
                self._ids_by_digest.setdefault(content.digest, content.deployment_id)
                self._files.add_user(content)
                self.audit_trail.add(time_ms, content.by, "submit_deployment", content.deployment_id)
            case FunctionPauseSet():
                if content.follows not in (None, self.function_pauses.control_offset):
                    return False
                self._accepted_changes.add(content)
                self._accept_pause(offset, time_ms, content)
            case DeploymentDeletion():
                if not self._accept_deletion(offset, time_ms, content):
                    return False
            case DeploymentEnqueued() | DeploymentActivated() if content.deployment_id in self.deleted:
                return False
            case DeploymentEnqueued():
                if content.follows not in (None, self.switch_count):
                    return False
                self._accepted_changes.add(content)
                self._end_deletion(offset, content.deployment_id, "abandoned")
                wanted_id = None if content.deployment_id == self.active_id else content.deployment_id
                if wanted_id != self.enqueued_id:
                    self.audit_trail.add(time_ms, content.by, "enqueue_deployment", content.deployment_id)
                self.enqueued_id = wanted_id
                self.switch_count += 1
            case DeploymentActivated():
                is_late = content.follows is not None and content.follows < self._newest_follows
                if is_late or self._changes_nothing(content):
                    return False
                self._newest_follows = content.follows or self._newest_follows
                self._end_deletion(offset, content.deployment_id, "abandoned")
                if self.active_id is not None:
                    self.inactive_since_ms[self.active_id] = time_ms
                stored = self.stored[content.deployment_id]
                self.activations.append(Activation(offset, stored, time_ms))
                self.activated_by[stored.deployment_id] = content.by
                self.audit_trail.add(time_ms, content.by, "activate_deployment", content.deployment_id)
                self.switch_count += 1
                self.activated_ms[stored.deployment_id], self.enqueued_id = time_ms, None
                self._ids_by_digest[stored.digest] = stored.deployment_id
        self._newest_format = max(self._newest_format, content.format)
        return True

    def _accept_pause(self, offset: int, time_ms: int, record: FunctionPauseSet) -> None:
        before, ffqn = replace(self.function_pauses, control_offset=offset), record.ffqn
        if ffqn is None:
            self.function_pauses = FunctionsPaused(offset, record.paused)
            self.is_paused_by_backup = record.by_backup
        else:
            others = {*before.exceptions} - {ffqn}
            exceptions = others if record.paused == before.by_default else others | {ffqn}
            self.function_pauses = replace(before, exceptions=tuple(sorted(exceptions)))
        if self.function_pauses != before:
            self.audit_trail.add(
                time_ms,
                record.by,
                "pause_function" if record.paused else "unpause_function",
                None,
                ffqn or "*",
            )

    def _accept_deletion(self, offset: int, time_ms: int, record: DeploymentDeletion) -> bool:
        deployment_id = record.deployment_id
        if record.step != "begun":
            is_current = self.begun_deletions.get(deployment_id) == record.attempt
            if is_current:
                self._end_deletion(offset, deployment_id, record.step)
            if is_current and record.step == "done":
                by = self._deletion_attempts[record.attempt]
                self.audit_trail.add(time_ms, by, "delete_deployment", deployment_id)
            return is_current
        if record.attempt not in self._deletion_attempts and self._may_begin_deletion(deployment_id):
            self.begun_deletions[deployment_id] = record.attempt
            self.deletion_steps.append(DeploymentDeletionCopied(offset, deployment_id, "begun"))
        self._deletion_attempts.setdefault(record.attempt, record.by)
        return True

    def _may_begin_deletion(self, deployment_id: str) -> bool:
        is_inactive = deployment_id in self.stored and deployment_id not in (self.active_id, self.enqueued_id)
        return is_inactive and deployment_id not in self.begun_deletions

    def _end_deletion(self, offset: int, deployment_id: str, step: DeletionStep) -> None:
        if self.begun_deletions.pop(deployment_id, None) is not None:
            functions = self._forget(deployment_id).functions if step == "done" else ()
            ffqns = tuple(function.ffqn for function in functions)
            self.deletion_steps.append(DeploymentDeletionCopied(offset, deployment_id, step, ffqns))

    def _forget(self, deployment_id: str) -> DeploymentStored:
        stored = self.stored.pop(deployment_id)
        self.deleted.add(deployment_id)
        self._files.remove_user(stored)
        for by_id in (self.stored_ms, self.activated_ms, self.activated_by, self.inactive_since_ms):
            by_id.pop(deployment_id, None)
        del self._ids_by_digest[stored.digest]
        if twins := [each for each, other in self.stored.items() if other.digest == stored.digest]:
            self._ids_by_digest[stored.digest] = max(twins, key=lambda each: self.activated_ms.get(each, 0))
        emptied = replace(stored, file_digests={}, functions=(), crons=(), description=None)
        for index, activation in enumerate(self.activations):
            if activation.stored is stored:
                self.activations[index] = activation._replace(stored=emptied)
        return stored

    def require_kept(self, deployment_id: str) -> None:
        if deployment_id in self.deleted:
            raise DeploymentDeleted(deployment_id)

    def _changes_nothing(self, activation: DeploymentActivated) -> bool:
        digest = self.stored[activation.deployment_id].digest
        was_active = activation.only_first_time and any(
            each.stored.digest == digest for each in self.activations
        )
        return was_active or activation.deployment_id == self.active_id
