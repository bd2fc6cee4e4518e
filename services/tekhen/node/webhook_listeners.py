"""A node's webhook listeners, and the key and address of its callback URLs."""

import logging
import resource
import socket
from contextlib import suppress
from typing import NamedTuple

from tekhen.config.settings import Listener, Settings
from tekhen.gateway.webhooks.app import EXTERNAL, create_app
from tekhen.gateway.webhooks.service import Webhooks
from tekhen.node import listeners
from tekhen.node.config import StartError
from tekhen.node.data_folder import DataFolder
from tekhen.node.services import Services
from tekhen.outbound.callbacks import Callbacks, cluster_key
from tekhen.outbound.former_keys import unseal_all
from tekhen.protocol.owners import Owners
from tekhen.registry.restores import Restore

logger = logging.getLogger(__name__)

# A waiting request has a connection of its own, and in a cluster two more. Many systems start at 1,024.
_OPEN_FILES = 16_384


class _Bound(NamedTuple):
    socket: socket.socket
    max_in_flight: int | None = None


class WebhookListeners:
    def __init__(self, services: Services, settings: Settings) -> None:
        """Binds every port at once."""
        self._services = services
        self._settings = settings
        self._bound: dict[str, _Bound] = {}
        _allow_open_files()
        if "gateway" not in settings.cluster.roles:
            return
        if settings.external.enabled:
            self._bound[EXTERNAL] = _Bound(
                services.enter_context(listeners.bind(settings.external, EXTERNAL))
            )
        for server in settings.http_server:
            remedy = f"the listening_addr of the http_server {server.name} in server.toml"
            bound = listeners.bind_or_advise(Listener(listening_addr=server.listening_addr), remedy)
            limit = server.max_inflight_requests
            self._bound[server.name] = _Bound(
                services.enter_context(bound), None if isinstance(limit, str) else limit
            )

    @property
    def external_url(self) -> str | None:
        return listeners.url_of(self._bound[EXTERNAL].socket) if EXTERNAL in self._bound else None

    def callbacks(self, folder: DataFolder, owners: Owners, restore: Restore) -> Callbacks:
        settings = self._settings
        secret = settings.cluster.secret if settings.kafka.brokers else None
        keys = [folder.callback_key()] if secret is None else cluster_keys(settings.app_name, secret, restore)
        public_url = settings.webhooks.public_url
        if public_url is None and EXTERNAL in self._bound:
            # Without an address, only `callbackUrl` has to fail.
            with suppress(StartError):
                public_url = listeners.url_for_others(self._bound[EXTERNAL].socket)
        return Callbacks(owners, keys, public_url, settings.limits.max_persisted_value_size_bytes)

    async def answer(self, webhooks: Webhooks) -> None:
        await self._services.start(webhooks.serve())
        self._services.push_async_callback(webhooks.drain)
        for name, bound in self._bound.items():
            app = create_app(webhooks, name, bound.max_in_flight)
            await self._services.enter_async_context(listeners.answering(app, bound.socket))
            logger.info("The webhook listener %s is at %s", name, listeners.url_of(bound.socket))


def cluster_keys(app_name: str, secret: str, restore: Restore) -> list[bytes]:
    sealed = restore.finished.sealed_callback_keys if restore.finished else ()
    return [cluster_key(app_name, secret), *unseal_all(sealed, secret)]


def _allow_open_files() -> None:
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(_OPEN_FILES, ceiling)
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        with suppress(ValueError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
