"""Takes secrets out of this process's environment, once they have been read."""

import ctypes
import os

from tekhen.node import NodeConfig


def forget_secrets(config: NodeConfig) -> None:
    settings = config.settings
    values = {
        settings.api.token,
        settings.cluster.secret,
        settings.kafka.sasl.password if settings.kafka.sasl else None,
        *(secret.value for secret in config.options.policy.secrets.values()),
        *(config.deployment.secret_values if config.deployment else ()),
    }
    address_of = ctypes.CDLL(None).getenv
    address_of.restype = ctypes.c_void_p
    for variable, value in list(os.environ.items()):
        if value and value in values:
            # `ps` and /proc show the memory that the process started with, which unsetting leaves as it is.
            ctypes.memset(address_of(os.fsencode(variable)), 0, len(os.fsencode(value)))
            del os.environ[variable]
