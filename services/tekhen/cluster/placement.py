"""Where each partition should be. Every processor works this out for itself, from what it has heard.

Nodes are named by their URLs. Nothing here is binding: the inbox decides who owns a partition.
"""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct


class Candidate(Struct, frozen=True):
    """A processor that takes partitions."""

    held: frozenset[int] = frozenset()  # those that it folds
    caught_up: frozenset[int] = frozenset()
    keeps_standbys: bool = True


class Place(NamedTuple):
    owner: str
    standby: str | None


def successor(partition: int, candidates: Mapping[str, Candidate]) -> str:
    """Who takes a partition that has no owner.

    The order of two nodes does not depend on the others, so whichever comes first of all knows it.
    """
    return min(
        candidates, key=lambda url: (_distance(candidates[url], partition), _tie_break(url, partition))
    )


def plan(partitions: int, owners: Mapping[int, str], candidates: Mapping[str, Candidate]) -> list[Place]:
    """An even spread that moves as few partitions as it can, and prefers nodes that hold them already."""
    shares: dict[str, list[int]] = {url: [] for url in sorted(candidates)}
    for number in range(partitions):
        owner = owners.get(number, "")
        shares[owner if owner in shares else successor(number, candidates)].append(number)
    _even_out(shares, candidates)
    planned = {number: url for url, share in shares.items() for number in share}
    standbys = _standbys(planned, candidates)
    return [Place(planned[number], standbys.get(number)) for number in range(partitions)]


def _even_out(shares: dict[str, list[int]], candidates: Mapping[str, Candidate]) -> None:
    while True:
        taker = min(shares, key=lambda url: len(shares[url]))
        most = max(map(len, shares.values()))
        if most - len(shares[taker]) < 2:
            return
        *_, number, giver = min(
            (_distance(candidates[taker], number), number, giver)
            for giver, share in shares.items()
            if len(share) == most
            for number in share
        )
        shares[giver].remove(number)
        shares[taker].append(number)


def _standbys(owners: Mapping[int, str], candidates: Mapping[str, Candidate]) -> dict[int, str]:
    """One owner's standbys are spread too, so that its partitions are once it is lost."""
    willing = [url for url, candidate in candidates.items() if candidate.keeps_standbys]
    owned = Counter(owners.values())
    load: Counter[str] = Counter()
    pairs: Counter[tuple[str, str]] = Counter()
    chosen = {}

    def choose(number: int, others: Collection[str]) -> str:
        owner = owners[number]
        return min(
            others,
            key=lambda url: (
                pairs[owner, url] >= math.ceil(owned[owner] / len(others)),
                load[url] >= math.ceil(len(owners) / len(willing)),
                _distance(candidates[url], number),
                load[url],
                _tie_break(url, number),
            ),
        )

    for number, owner in sorted(owners.items()):
        if others := [url for url in willing if url != owner]:
            standby = chosen[number] = choose(number, others)
            load[standby] += 1
            pairs[owner, standby] += 1
    return chosen


def _distance(candidate: Candidate, partition: int) -> int:
    return (partition not in candidate.held) + (partition not in candidate.caught_up)


def _tie_break(url: str, partition: int) -> tuple[int, str]:
    """The product spreads a checksum that would otherwise put the nodes in few different orders."""
    return zlib.crc32(f"{url} {partition}".encode()) * 0x9E3779B1 % 2**32, url
