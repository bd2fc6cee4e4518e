"""The keys of a former app's callback URLs, in a form that `control` may hold: useless without the secret."""

import hmac
import logging
from collections.abc import Iterable

logger = logging.getLogger(__name__)

_KEY_BYTES = 32


def seal(key: bytes, secret: str) -> bytes:
    """The tag is the nonce too, as in SIV, so no two keys share a pad."""
    tag = _tag(key, secret)
    return tag + _masked(key, tag, secret)


def unseal_all(sealed_keys: Iterable[bytes], secret: str) -> list[bytes]:
    keys = []
    for sealed in sealed_keys:
        tag, masked = sealed[:-_KEY_BYTES], sealed[-_KEY_BYTES:]
        key = _masked(masked, tag, secret)
        if hmac.compare_digest(tag, _tag(key, secret)):
            keys.append(key)
        else:
            logger.warning(
                "This app was restored with another TEKHEN_CLUSTER_SECRET, so callback URLs from before the "
                "restore are refused"
            )
    return keys


def _tag(key: bytes, secret: str) -> bytes:
    return hmac.digest(secret.encode(), b"former callback key, tag " + key, "sha256")


def _masked(key: bytes, tag: bytes, secret: str) -> bytes:
    pad = hmac.digest(secret.encode(), b"former callback key, pad " + tag, "sha256")
    return bytes(left ^ right for left, right in zip(key, pad, strict=True))
