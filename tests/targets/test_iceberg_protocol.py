"""The Iceberg commit protocol, under every kind of bad timing that a seed can find."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from uuid import UUID, uuid4

import pytest

from tailrace.core.errors import Fenced
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.iceberg.frames import Assembler, to_frames
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.protocol import (
    Answer,
    Claim,
    Destination,
    File,
    Metrics,
    Outcome,
    Start,
    Verdict,
    judge,
)
from tailrace.targets.iceberg.rounds import Rounds

PARTITIONS = [TopicPartition("t", number) for number in range(3)]
TABLES = ("a", "b", "c")
LOG_END = 60
METRICS = Metrics(record_count=1, file_size_in_bytes=1)


def destination(table):
    return Destination(table, "main", UUID(int=0))


def routes(rules, origin, offset):
    """Each revision of the rules sends a record to other tables: none, some or all."""
    bits = hash((rules, origin.partition, offset)) >> 8
    return frozenset(table for bit, table in enumerate(TABLES) if bits >> bit & 1)


class World:
    """Actors are generators that yield between steps, so any one may stall or die at any step."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.now = self.rules = 0
        self.calm = False
        self.positions = dict.fromkeys(PARTITIONS, Position(0, "id"))
        self.owners, self.files, self.actors, self.inboxes, self.sent = {}, {}, {}, [], []
        self.stored = {table: {} for table in TABLES}
        self.rows = {table: [] for table in TABLES}
        self.seen = Counter()

    def send(self, message):
        self.sent.append(message)
        for inbox in self.inboxes[-8:]:
            inbox += [message] * (1 if self.calm else self.rng.choice((0, 1, 1, 1, 1, 2)))

    def inbox(self):
        self.inboxes.append([])
        return self.inboxes[-1]

    def store(self, owner, positions):
        if any(self.owners[origin] is not owner for origin in positions):
            self.seen["fenced"] += 1
            raise Fenced
        self.positions |= positions

    def commit(self, claims):
        verdicts = {}
        for table in TABLES:
            mine = [claim for claim in claims if claim.destination.table == table]
            while mine:
                head = self.stored[table]
                taken, offsets, judged = judge(head, mine)
                yield
                if taken and self.stored[table] is not head:
                    self.seen["conflict"] += 1
                    continue
                if taken:
                    self.stored[table] = offsets
                    paths = [file.path for claim in taken for file in claim.files]
                    self.rows[table] += [row for path in paths for row in self.files[path]]
                yield
                if not self.calm and self.rng.random() < 0.1:
                    judged = dict.fromkeys(judged, Verdict(state="delayed", reason="no reply"))
                self.seen.update(verdict.state for verdict in judged.values())
                verdicts |= judged
                break
        return verdicts

    def coordinator(self):
        rounds, inbox = Rounds(frozenset(PARTITIONS), 10, 15, self.now), self.inbox()
        while True:
            while inbox:
                if isinstance(message := inbox.pop(0), Answer):
                    rounds.receive(message)
            if claims := rounds.collect(self.now):
                self.send(Outcome(verdicts=(yield from self.commit(claims))))
            if start := rounds.start(self.now):
                self.send(start)
            yield

    def task(self, partitions):
        """As the engine runs it: work announced under other rules is finished under those."""
        me = object()
        self.owners |= dict.fromkeys(partitions, me)
        rules = self.rules
        for origin in partitions:
            pending = self.positions[origin].pending
            if pending and pending.rules != rules:
                self.seen["old rules"] += 1
                yield from self.assignment(me, {origin: pending.end}, pending.rules, drains=True)
        yield from self.assignment(me, dict.fromkeys(partitions, LOG_END), rules, drains=False)

    def assignment(self, me, limits, rules, drains):
        positions = {origin: self.positions[origin] for origin in limits}
        ledger, inbox = Ledger(positions), self.inbox()
        read = {origin: position.offset for origin, position in positions.items()}
        opened, buffers = set(), defaultdict(list)

        def cut():
            files = {}
            for table in list(buffers):
                self.files[path := str(len(self.files))] = buffers.pop(table)
                files[table] = [File(path=path, spec_id=0, partition=(), metrics=METRICS)]
            pending = ledger.cut(files)
            yield
            announced = {
                origin: replace(self.positions[origin], pending=replace(work, rules=rules))
                for origin, work in pending.items()
            }
            self.store(me, announced)
            yield

        def settle(verdicts):
            ledger.settle(verdicts)
            yield
            for origin, offset in ledger.raise_floor().items():
                pending = self.positions[origin].pending
                kept = pending if pending and pending.end > offset else None
                receipts = ledger.receipts({origin: offset})[origin]
                self.store(me, {origin: Position(offset, "id", pending=kept, receipts=receipts)})

        while not drains or read != limits or buffers or ledger.open_cuts:
            origin = self.rng.choice(list(limits))
            end = min(read[origin] + self.rng.randint(0, 2), limits[origin])
            touched = set()
            for offset in range(read[origin], end):
                for table in sorted(routes(rules, origin, offset)):
                    if table not in opened:
                        opened.add(table)
                        assert not ledger.loss(destination(table), self.stored[table])
                        ledger.open(destination(table), self.stored[table])
                    if offset >= ledger.wanted_from(table, origin):
                        buffers[table].append((origin, offset, rules))
                        touched.add(table)
            read[origin] = end
            ledger.advance(origin, end, touched)
            yield
            while inbox and not drains:
                if isinstance(message := inbox.pop(0), Start):
                    yield from cut()
                    self.send(ledger.answer(message))
                    yield from settle({})
                elif isinstance(message, Outcome):
                    yield from settle(message.verdicts)
            if drains or (not self.calm and self.rng.random() < 0.05):
                yield from cut()
                yield from settle((yield from self.commit(ledger.unsettled)))

    def start(self, actor, partitions=()):
        next(actor)
        self.actors[actor] = (partitions, self.now)

    def step(self):
        self.now += 0.2
        awake = [actor for actor, (_, wakes) in self.actors.items() if wakes <= self.now]
        if not awake:
            return
        actor = self.rng.choice(awake)
        try:
            next(actor)
        except Fenced:
            partitions, _ = self.actors.pop(actor)
            if self.calm:
                self.start(self.task(partitions), partitions)

    def disturb(self):
        rng = self.rng
        victim = rng.choice(list(self.actors)) if self.actors else None
        match rng.choice(("crash", "freeze", "assign", "assign", "coordinator", "replay", "rules")):
            case "crash" if victim:
                del self.actors[victim]
            case "freeze" if victim:
                self.actors[victim] = ((), self.now + rng.randint(5, 60))
            case "assign":
                self.start(self.task(rng.sample(PARTITIONS, rng.randint(1, 3))))
            case "coordinator":
                self.start(self.coordinator())
            case "replay" if self.sent:
                self.send(rng.choice(self.sent))
            case "rules":
                self.rules += 1

    def check(self):
        landed = defaultdict(list)
        for table, rows in self.rows.items():
            for origin in PARTITIONS:
                offsets = [offset for source, offset, _ in rows if source == origin]
                assert offsets == sorted(set(offsets)), "doubled or out of order"
            for origin, offset, rules in rows:
                landed[origin, offset].append((table, rules))
        for origin in PARTITIONS:
            for offset in range(self.positions[origin].offset):
                tables = {table for table, _ in landed[origin, offset]}
                used = {rules for _, rules in landed[origin, offset]} or range(self.rules + 1)
                assert any(routes(rules, origin, offset) == tables for rules in used), "lost"


def test_every_record_lands_once_and_in_order_under_one_revision_of_the_rules():
    seen = Counter()
    for seed in range(200):
        world = World(seed)
        world.start(world.coordinator())
        world.start(world.task(PARTITIONS))
        for _ in range(800):
            world.step()
            if world.rng.random() < 0.04:
                world.disturb()
        world.check()

        world.calm = True
        world.actors = {}
        world.start(world.coordinator())
        for partitions in (PARTITIONS[:1], PARTITIONS[1:]):
            world.start(world.task(partitions), partitions)
        deadline = world.now + 2000
        while any(position.offset < LOG_END for position in world.positions.values()):
            world.step()
            assert world.now < deadline, f"seed {seed} makes no progress"
        world.check()
        seen += world.seen
    assert seen.keys() == {"settled", "refused", "delayed", "fenced", "conflict", "old rules"}


def claim(expected, offsets, files=()):
    return Claim(destination=destination("a"), expected=expected, offsets=offsets, files=files)


@pytest.mark.parametrize(
    ("stored", "taken", "states"),
    [
        ({}, 2, ["settled", "settled"]),
        ({"p": 5, "q": 2}, 1, ["settled", "settled"]),
        ({"p": 9, "q": 2}, 0, ["settled", "settled"]),
        ({"p": 7, "q": 2}, 0, ["settled", "refused"]),
        ({"q": 1}, 0, ["refused", "refused"]),
    ],
)
def test_claims_chain_and_an_applied_one_reads_as_settled(stored, taken, states):
    claims = [claim({"p": 0, "q": 0}, {"p": 5, "q": 2}), claim({"p": 5}, {"p": 9})]
    judgement = judge(stored, claims)
    assert len(judgement.taken) == taken
    assert [verdict.state for verdict in judgement.verdicts.values()] == states


def test_a_large_answer_travels_in_frames_that_may_be_shuffled_or_lost():
    rng = random.Random(1)
    files = [
        File(
            path=f"s3://b/{number}",
            spec_id=0,
            partition=(None, rng.randbytes(4)),
            metrics=METRICS.model_copy(update={"lower_bounds": {1: rng.randbytes(3000)}}),
        )
        for number in range(3000)
    ]
    claims = [claim({"p": 0}, {"p": 5}, files)]
    answer = Answer(round=uuid4(), sender=uuid4(), partitions=PARTITIONS, claims=claims)
    frames = to_frames(answer)
    assert sum(map(len, frames)) > 8 << 20 and max(map(len, frames)) < 1_000_000
    rng.shuffle(frames)
    assembler = Assembler([Answer])
    assert not any(map(assembler.add, [*frames[1:], frames[1], *to_frames(Start())]))
    assert assembler.add(frames[0]) == answer


def test_a_message_of_a_later_format_is_ignored_and_logged(caplog):
    [frame] = to_frames(Start())
    assert Assembler([Start]).add(b"\x03" + frame[1:]) is None
    assert "format version 3" in caplog.text
