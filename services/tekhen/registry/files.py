"""The files of stored deployments, by digest. Deployments share them."""

from collections import Counter

from tekhen.deployment.model import digest_of
from tekhen.disk.rocks import Rocks
from tekhen.formats.control_records import DeploymentStored, FilePartStored

_PARTS = b"f"


def _digests(stored: DeploymentStored) -> set[str]:
    return {stored.digest, *stored.file_digests.values()}


def _prefix(digest: str) -> bytes:
    return _PARTS + digest.encode()


class Files:
    def __init__(self, rocks: Rocks) -> None:
        self._rocks = rocks
        self._users: Counter[str] = Counter()  # how many stored deployments have each

    def __contains__(self, digest: str) -> bool:
        return digest in self._users

    def read(self, digest: str) -> bytes:
        return b"".join(part for _, part in self._rocks.scan(_prefix(digest)))

    def write(self, part: FilePartStored) -> None:
        self._rocks.write([(_prefix(part.digest) + part.number.to_bytes(4), part.content)])

    def are_whole(self, stored: DeploymentStored) -> bool:
        return all(digest in self or digest_of(self.read(digest)) == digest for digest in _digests(stored))

    def add_user(self, stored: DeploymentStored) -> None:
        self._users.update(_digests(stored))

    def remove_user(self, stored: DeploymentStored) -> None:
        self._users -= Counter(_digests(stored))

    def free_unused(self, stored: DeploymentStored) -> None:
        for digest in _digests(stored) - self._users.keys():
            self._rocks.write([(key, None) for key, _ in self._rocks.scan(_prefix(digest))])
