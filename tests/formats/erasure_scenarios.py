"""Scenarios of deleting deployments, and of erasures."""

from msgspec.structs import replace

from tekhen.formats import events
from tekhen.formats.events import DeploymentDeletionCopied
from tekhen.formats.history import ChildRequest
from tests.formats.deletion_scenarios import delete, finished, remove
from tests.formats.fold.world import FUNCTIONS, HANDLER, WORK
from tests.formats.scenarios import DONE, deploy, new_id, scenario, start, twice


@scenario(since=2)
def deleted_deployments(world):
    old = deploy(world)
    staying = start(world)
    active = deploy(world)
    moving = start(world)

    def use_it(deployment_id):
        handler = replace(HANDLER, deployment_id=deployment_id)
        world.apply(events.WebhookReported(new_id(world), 1, handler, ask=ChildRequest("o:1", 1, WORK, "[]")))
        world.apply(events.ScheduleRequested(new_id(world), moving, 1, deployment_id, WORK, "[]", 0, 100))
        world.apply(events.UpgradeRequested(moving, "other", deployment_id))

    hook, handler = new_id(world), replace(HANDLER, deployment_id=old)
    world.apply(events.WebhookReported(hook, 1, handler))
    twice(world, DeploymentDeletionCopied(10, old, "begun"), DeploymentDeletionCopied(10, active, "begun"))
    use_it(old)
    use_it(active)
    world.apply(events.WebhookReported(hook, 2, handler, result=DONE))
    world.apply(events.UpgradeRequested(staying, "other", old))
    world.apply(DeploymentDeletionCopied(11, old, "abandoned"))
    world.apply(DeploymentDeletionCopied(10, old, "begun"))
    use_it(old)
    world.apply(DeploymentDeletionCopied(13, "Dep_1", "done", tuple(each.ffqn for each in FUNCTIONS)))
    use_it("Dep_1")


@scenario(since=2)
def erasures(world):
    def erased(through, **more):
        return events.Erased(through, world.now_ms * 1000 - 5, **more)

    def delete_one():
        world.now_ms += 10
        run = finished(world)
        world.apply(delete(run))
        world.apply(events.AttemptLogged(run, "Run_1", 0, ()))
        remove(world, run)
        return run

    twice(world, events.ErasureBegun(0), events.ErasureBegun(2), erased(0), erased(1))
    twice(world, events.ErasureBegun(1), events.Erased(1, 0), erased(1, due_since_us=-1), erased(1))
    world.apply(events.ErasureBegun(1))
    delete_one()
    world.apply(events.ErasureBegun(2))
    run = delete_one()
    twice(world, erased(2), erased(3, due_since_us=2**61))
    world.apply(events.AttemptLogged(run, "Run_1", 0, ()))
    world.apply(delete(kept_by_retention := finished(world), by_retention=True))
    remove(world, kept_by_retention)
    world.apply(events.AttemptLogged(kept_by_retention, "Run_1", 0, ()))
