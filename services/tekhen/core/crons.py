"""Cron. Each entry has one driver: an execution that schedules the target each time it falls due."""

from tekhen.core import history, ids, limits, requests
from tekhen.core.catalog import Cron, Function
from tekhen.core.checks import checked_params
from tekhen.core.effects import Effect, owed
from tekhen.core.events import ACCEPTED, Activated, Code, CronFired, ScheduleRequested, Verdict
from tekhen.core.formats import Format
from tekhen.core.rows import Execution
from tekhen.core.state import State
from tekhen.core.tables import CRONS, FUNCTIONS
from tekhen.core.tree import Tree
from tekhen.core.values import NOW, Ok, Refusal, When
from tekhen.core.versions import Deployed
from tekhen.wit.signature import Signature


def driver_id(cron: Cron) -> str:
    return ids.derived_id(b"cron", cron.digest.encode())


def create_drivers(state: State, event: Activated, time_ms: int, format: Format) -> None:
    """Those that belong to this partition, unless an earlier activation has made them."""
    for cron in event.crons:
        id_ = driver_id(cron)
        if ids.partition_of(id_, state.partitions) != state.number:
            continue
        state.put(CRONS, CRONS.named(event.deployment_id, id_), cron)
        if state.execution(id_) is None:
            function = Function(f"obelisk-cron-{cron.ffqn}", "cron", Signature(), cron.name, cron.digest)
            tree = Tree(state, id_, time_ms, format)
            tree.create(id_, Deployed(event.deployment_id, function), "[]", limits.DEFAULT_VALUE_BYTES)
            tree.keep_time()


def to_fire(state: State, driver: Execution) -> Cron | None:
    """A driver whose entry is not in the active deployment stays due until that returns."""
    if owed(driver) is not Effect.FIRE_CRON:
        return None
    return state.get(CRONS, CRONS.named(state.partition.active_deployment_id, driver.id))


def fire(tree: Tree, driver: Execution, event: CronFired) -> Verdict:
    cron = to_fire(tree.state, driver)
    if cron is None or driver.version != event.version:
        return Verdict(Code.STALE, "that occurrence has been fired or withdrawn")
    driver.deployment_id = tree.state.partition.active_deployment_id
    target = tree.state.require(FUNCTIONS, FUNCTIONS.named(driver.deployment_id, cron.ffqn))
    target_id = ids.derived_id(b"cron run", driver.id.encode(), driver.version.to_bytes(8))
    params = checked_params(target, cron.params, event.value_limit)
    if isinstance(params, Verdict):
        step = history.Schedule(target_id, cron.ffqn, "[]", NOW, Refusal("type_check_error", params.message))
    else:
        step = history.Schedule(target_id, cron.ffqn, params, NOW)
        request = ScheduleRequested(
            id=target_id,
            caller_id=driver.id,
            caller_version=driver.version + 1,
            deployment_id=driver.deployment_id,
            ffqn=cron.ffqn,
            params=params,
            scheduled_us=tree.now_us,
            value_limit=event.value_limit,
        )
        requests.send(tree, driver, request)
    tree.record(driver, step)
    if event.next_ms is None:
        tree.finish(driver, Ok())
    else:
        tree.make_pending(driver, tree.instant_us(When(at_ms=event.next_ms)))
    return ACCEPTED
