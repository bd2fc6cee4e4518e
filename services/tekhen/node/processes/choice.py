"""Whether a server splits, by its setting and the cores that it may use."""

import sys

from tekhen.config.settings import Settings
from tekhen.node.config import StartError
from tekhen.scheduling.cores import usable_cores

# The server and its two sandboxes can keep three busy, and a split costs more CPU in all.
_CORES_TO_SPLIT = 4


def splits(settings: Settings) -> bool:
    if sys.platform != "linux":
        if settings.processes == "split":
            raise StartError('processes = "split" needs Linux')
        return False
    if "processor" not in settings.cluster.roles:  # It has no owner to relieve.
        return False
    if settings.processes == "auto":
        return usable_cores() >= _CORES_TO_SPLIT
    return settings.processes == "split"
