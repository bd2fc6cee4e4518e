"""Links each component once, for as long as its deployment is in use."""

import itertools
import weakref

from tekhen.deployment.model import Deployment
from tekhen.sandbox import messages
from tekhen.sandbox.linking import link


class Programs:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        # By identity, since comparing two deployments would read all of their code.
        self._known: dict[int, tuple[messages.Catalog, dict[str, messages.Program]]] = {}

    def get(self, deployment: Deployment, ffqn: str) -> tuple[messages.Catalog, messages.Program]:
        """Raises LinkError."""
        if id(deployment) not in self._known:
            self._known[id(deployment)] = messages.Catalog(next(self._numbers), deployment.functions), {}
            weakref.finalize(deployment, self._known.pop, id(deployment))
        catalog, programs = self._known[id(deployment)]
        if ffqn not in programs:
            component = deployment.components[ffqn]
            if component.code is None:
                raise ValueError(f"{ffqn} has no code to run")
            linked = link(component.code)
            programs[ffqn] = messages.Program(
                deployment=catalog.deployment,
                function=component.function,
                entry=linked.entry,
                scripts=linked.scripts,
                host_imports=linked.host_imports,
                needs_own_realm=linked.needs_own_realm,
                min_log_level=component.min_log_level,
                env=component.env,
            )
        return catalog, programs[ffqn]
