"""Decides which partitions this processor folds, and takes and gives up their ownership through the inbox.

A node owns a partition while the latest `OwnerChanged` names it. It takes one only when it has caught up:

- at once, if the partition has no owner;
- to even the spread, while it hears every processor;
- from an owner that has gone silent, but only after asking in the inbox. An owner that is merely out of
  this node's reach answers there, and without Kafka no question is asked.
"""

import asyncio
import logging
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tekhen.cluster import placement
from tekhen.cluster.directory import Directory
from tekhen.cluster.heartbeats import MISSED_ROUNDS, ROUND_S, Heartbeats, Status
from tekhen.cluster.placement import Candidate, Place
from tekhen.formats import envelopes
from tekhen.formats.events import OwnerChanged, OwnerQuestioned, OwnershipEvent
from tekhen.formats.rows import Ownership
from tekhen.log.streams import Log
from tekhen.processor.service import Processor
from tekhen.protocol.errors import Unavailable
from tekhen.scheduling.cancelling import gather

logger = logging.getLogger(__name__)

# How long an owner has to answer a question. One that has lately missed rounds gets as many more, up to a
# limit, and all get twice the time that the question itself took.
_ANSWER_ROUNDS, _MOST_EXTRA_ROUNDS = 4, 4
_SLOW_LOG_S = 1.0
# After an outage the nodes reach Kafka again one by one.
_ROUNDS_AFTER_OUTAGE = 25
# Pauses double from the first to the longest.
_FIRST_PAUSE_ROUNDS, _LONGEST_PAUSE_ROUNDS = 25, 1500
_HAND_OVER_WITHIN_S = 1.0


@dataclass
class _Pause:
    until_round: int = -2 * _LONGEST_PAUSE_ROUNDS
    rounds: int = 0

    def begin(self, now: int) -> None:
        """One that begins soon after the last is longer."""
        if now >= self.until_round:
            is_soon = now - self.until_round < _LONGEST_PAUSE_ROUNDS
            self.rounds = min(2 * self.rounds, _LONGEST_PAUSE_ROUNDS) if is_soon else _FIRST_PAUSE_ROUNDS
            self.until_round = now + self.rounds


@dataclass
class _Absence:
    """Of an owner that this node does not hear."""

    since_round: int
    has_answered: bool = False  # in an inbox
    pause: _Pause = field(default_factory=_Pause)  # between questions, while the group does not watch it


@dataclass(frozen=True)
class _View:
    candidates: dict[str, Candidate]  # by URL, with those that are silent and still in the group
    present: dict[str, Status]  # those of them that are heard, and reach Kafka
    is_complete: bool  # No processor is in doubt.


class Takeovers:
    def __init__(self, processor: Processor, log: Log, heartbeats: Heartbeats, directory: Directory) -> None:
        self.takes_partitions = False
        self.has_share = asyncio.Event()  # set once the node has taken what fell to it at its start
        self._processor = processor
        self._log = log
        self._heartbeats = heartbeats
        self._directory = directory
        self._node, self._url = heartbeats.own.node, heartbeats.own.url
        self._held: frozenset[int] = frozenset()
        self._owned: frozenset[int] = frozenset()
        self._planned_from: object = None
        self._places: list[Place] = []
        self._absences: dict[str, _Absence] = {}  # by node
        self._steady_round = 0  # from which Kafka has answered for long enough
        self._balancing = _Pause()
        self._attempts: dict[int, tuple[Ownership, asyncio.Task[None]]] = {}  # by partition
        self._tasks = asyncio.TaskGroup()
        self._has_news = asyncio.Event()
        heartbeats.listeners.append(self._has_news.set)
        processor.on_ownership = self._has_news.set

    async def serve(self) -> None:
        # Whatever is on disk is folded until it is known to be spare, so no file is left behind the log.
        self._held = self._processor.stored_partitions()
        self._processor.assign(frozenset(), self._held)
        self.takes_partitions = True
        await self._heartbeats.refresh()
        try:
            async with self._tasks:
                while True:
                    self._heartbeats.announce()
                    self._has_news.clear()
                    self._step()
                    await self._has_news.wait()
        finally:
            await self._hand_over()

    def _step(self) -> None:
        own, ownerships, now = self._heartbeats.own, self._directory.ownerships, self._heartbeats.round
        view = self._view()
        self._follow_absences(view)
        named = {number for number, each in ownerships.items() if each.node == self._node}
        if any(ownerships[number].was_forced for number in self._owned & ownerships.keys() - named):
            self._balancing.begin(now)  # It may go silent again.
        gained = {number for number in named - self._owned if own.replicas.get(number) == ownerships[number]}
        self._owned = frozenset(self._owned & named | gained)
        for number in sorted(number for number in gained if ownerships[number].was_forced):
            self._processor.takeovers += 1
            logger.warning(
                "Took over partition %d, as its owner had gone silent", number, extra={"partition": number}
            )
        self._cancel_overtaken_attempts()
        for number in sorted(self._owned):
            if (ownership := own.replicas.get(number)) and ownership.is_questioned:
                self._attempt(number, ownership, self._claim(number, ownership))
        if own.has_log:
            wanted = {number for number in range(self._log.partitions) if self._pursue(number, view)}
            held = {number for number in range(self._log.partitions) if self._is_needed(number, view)}
            self._held = frozenset(held | wanted | named)
            if not wanted and named == self._owned:
                self.has_share.set()
        else:
            self._steady_round = now + _ROUNDS_AFTER_OUTAGE
        self._processor.assign(self._owned, self._held - self._owned)

    def _view(self) -> _View:
        heartbeats = self._heartbeats
        peers = heartbeats.processors()
        statuses = {url: peer.status for url, peer in peers.items()} | {self._url: heartbeats.own}
        sound = {url for url, peer in peers.items() if heartbeats.is_heard(peer) and peer.status.has_log}
        sound.add(self._url)
        candidates = {
            url: Candidate(
                frozenset(status.replicas),
                frozenset(number for number, each in status.replicas.items() if each is not None),
                status.keeps_standbys,
            )
            for url, status in statuses.items()
            if status.takes_partitions
        }
        if (source := (self._directory.owners, candidates)) != self._planned_from:
            self._planned_from, self._places = source, placement.plan(self._log.partitions, *source)
        present = {url: statuses[url] for url in candidates if url in sound}
        return _View(candidates, present, is_complete=sound >= {*heartbeats.group.urls, *statuses})

    def _follow_absences(self, view: _View) -> None:
        now, peers = self._heartbeats.round, self._heartbeats.processors().values()
        heard = {peer.status.node: peer.heard_round for peer in peers}
        owners = {each.node for each in self._directory.ownerships.values() if each.node}
        self._absences = {
            node: self._absences.get(node) or _Absence(heard.get(node, now))
            for node in owners - {status.node for status in view.present.values()}
        }

    def _pursue(self, number: int, view: _View) -> bool:
        """Does what is next towards owning a partition. False if it is not for this node to take."""
        known = self._directory.ownerships.get(number, Ownership())
        absence = self._absences.get(known.node)
        if known.node == self._node:
            return False
        if known.node and absence is None:
            is_wanted = self._may_balance(view) and self._places[number].owner == self._url
        else:
            is_wanted = self._succeeds(number, view) and (absence is None or self._doubts(number, absence))
        folded = self._heartbeats.own.replicas.get(number)
        if is_wanted and folded is not None and folded.epoch == known.epoch:
            if absence is None:
                self._attempt(number, folded, self._claim(number, folded))
            elif self._heartbeats.round - absence.since_round > MISSED_ROUNDS:
                self._attempt(number, folded, self._question(number, folded, absence))
        return is_wanted

    def _may_balance(self, view: _View) -> bool:
        return view.is_complete and self._heartbeats.round >= self._balancing.until_round

    def _succeeds(self, number: int, view: _View) -> bool:
        """A node does not begin to fold a partition while Kafka still hears from another that holds it."""
        doubtful = (view.candidates.keys() - view.present.keys()) & {*self._heartbeats.group.urls}
        if number not in self._held and any(number in view.candidates[url].held for url in doubtful):
            return False
        return placement.successor(number, {url: view.candidates[url] for url in view.present}) == self._url

    def _doubts(self, number: int, absence: _Absence) -> bool:
        """Once an owner has answered, it is the group that watches it. Questions would fill the inbox."""
        now = self._heartbeats.round
        if now < self._steady_round:
            return False
        return not absence.has_answered or (
            not self._is_in_group(number) and now >= absence.pause.until_round
        )

    def _is_in_group(self, number: int) -> bool:
        """Whether the partition's owner is, rather than a later process at its address."""
        return self._directory.owners.get(number) in self._heartbeats.group.urls

    def _is_needed(self, number: int, view: _View) -> bool:
        """A spare replica is kept until those that replace it have caught up."""
        place = self._places[number]
        if self._url in place:
            return True
        return number in self._held and not (
            view.is_complete
            and self._directory.owners.get(number) == place.owner
            and all(number in view.candidates[url].caught_up for url in place if url is not None)
        )

    def _attempt(self, number: int, ownership: Ownership, steps: Coroutine[Any, Any, None]) -> None:
        """Each partition has one at a time."""

        async def run() -> None:
            try:
                await steps
            except Unavailable:
                await asyncio.sleep(ROUND_S)

        if number in self._attempts:
            steps.close()
        else:
            task = self._tasks.create_task(run())
            task.add_done_callback(lambda _: steps.close())
            self._attempts[number] = ownership, task

    def _cancel_overtaken_attempts(self) -> None:
        for number, (before, task) in list(self._attempts.items()):
            folded = self._heartbeats.own.replicas.get(number)
            has_answered = folded is not None and folded.epoch > before.epoch and folded.node == before.node
            if has_answered and (absence := self._absences.get(before.node)):
                self._note_answer(number, before, absence)
            if task.done() or folded is None or folded.epoch != before.epoch:
                task.cancel()
                del self._attempts[number]

    def _note_answer(self, number: int, owner: Ownership, absence: _Absence) -> None:
        if owner.url == self._url and not absence.has_answered:
            logger.error(
                "Another running processor has this node's address, %s, so neither reaches the other's "
                "partitions. Give each its own api.listening_addr or --advertise",
                self._url,
            )
        absence.has_answered = True
        if not self._is_in_group(number):
            absence.pause.begin(self._heartbeats.round)

    async def _claim(self, number: int, ownership: Ownership) -> None:
        """An owner answers a question in the same way."""
        if ownership.node not in ("", self._node):
            await self._processor.catch_up(number)  # The owner yields before this node can begin.
        await self._append(number, OwnerChanged(ownership.epoch, self._node, self._url))

    async def _question(self, number: int, ownership: Ownership, absence: _Absence) -> None:
        heartbeats, began_s = self._heartbeats, time.monotonic()
        if not ownership.is_questioned:
            await self._append(number, OwnerQuestioned(ownership.epoch))
        peer = heartbeats.peers.get(ownership.url)
        extra = min(peer.longest_gap, _MOST_EXTRA_ROUNDS) if peer else 0
        for _ in range(_ANSWER_ROUNDS + extra + math.floor(2 * (time.monotonic() - began_s) / ROUND_S)):
            await asyncio.sleep(ROUND_S)
        began_s = time.monotonic()
        await self._processor.catch_up(number)
        # A slow log may be holding the answer up. It must not keep a dead owner in place, though.
        may_yet_answer = time.monotonic() - began_s >= _SLOW_LOG_S and self._is_in_group(number)
        is_absent = self._absences.get(ownership.node) is absence
        if is_absent and not may_yet_answer and heartbeats.round >= self._steady_round:
            await self._append(number, OwnerChanged(ownership.epoch, self._node, self._url))

    async def _append(self, number: int, event: OwnershipEvent) -> None:
        await self._log.inbox(number).append(envelopes.encode(event))
        await self._processor.catch_up(number)

    async def _hand_over(self) -> None:
        """A partition that is given up is taken without a question. Its files stay, for the next start."""
        self.takes_partitions = False
        self._heartbeats.announce()
        with suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_WITHIN_S):
                await gather(*map(self._release, sorted(self._held)))
        self._processor.assign(frozenset(), self._held)
        self._heartbeats.announce()

    async def _release(self, number: int) -> None:
        with suppress(Unavailable):
            while (folded := self._processor.ownerships().get(number)) and folded.node == self._node:
                await self._append(number, OwnerChanged(folded.epoch))
