from collections import Counter

from tailrace.agents.placement import place
from tailrace.tables.cluster import worker_id

WORKERS = tuple(f"http://host{n}:8083/first" for n in range(4))
NAMES = [f"connector-{n}" for n in range(400)]


def test_a_connectors_tasks_spread_evenly():
    assert sorted(Counter(place("a", task, WORKERS) for task in range(9)).values()) == [2, 2, 2, 3]


def test_connectors_spread_and_only_a_lost_workers_move():
    before = {name: place(name, 0, WORKERS) for name in NAMES}
    assert min(Counter(before.values()).values()) > 70
    moved = {worker for name, worker in before.items() if place(name, 0, WORKERS[1:]) != worker}
    assert moved == {WORKERS[0]}


def test_a_restarted_worker_gets_its_tasks_back():
    again = tuple(worker.replace("first", "second") for worker in reversed(WORKERS))
    for name in NAMES:
        assert worker_id(place(name, 1, again)) == worker_id(place(name, 1, WORKERS))


def test_workers_with_one_address_still_share_the_tasks():
    twins = ("http://same:1/a", "http://same:1/b")
    assert {place("a", task, twins) for task in range(2)} == set(twins)
