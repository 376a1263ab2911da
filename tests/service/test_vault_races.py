"""Workers that lag behind one log change the vault and connectors in seeded orders."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from tailrace.agents import vault as agent
from tailrace.config.environment import load_worker_settings
from tailrace.config.secrets import PROVIDED
from tailrace.config.vault import CONNECTION, SECRET, Name
from tailrace.core.errors import InvalidConfig
from tailrace.service import connectors, vault
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.validation import Checked
from tailrace.service.vault import Vault
from tailrace.tables.specs import Spec
from tailrace.tables.vault import StoredVault, is_stored
from tests.support.vault import OLD_KEY

PIN, STORE = Name(SECRET, "pin"), Name(CONNECTION, "store")
USES_PIN = {"aws.secret.access.key": PIN.reference}
USES_STORE = {"aws.s3.endpoint": STORE.reference}
SETTINGS, _ = load_worker_settings({})
SEEDS = range(150)


class View:
    """Stands for a worker's `Cluster`, and for its `Specs`."""

    def __init__(self, log, rng):
        self.specs, self.settings = self, SETTINGS
        self.vault = StoredVault(self, OLD_KEY, (), lambda: True)
        self._log, self._rng, self._rows, self._position = log, rng, {}, 0

    def __getitem__(self, name):
        return self._rows.get(name) or Spec(name=name)

    def with_deleted(self):
        return [*self._rows.values()]

    def existing(self):
        return [row for row in self._rows.values() if row.exists]

    async def catch_up(self, _=None):
        await self._read_to(len(self._log))

    async def submit(self, spec):
        await self._dawdle()
        latest = max((row.revision for row in self._log if row.name == spec.name), default=-1)
        if latest != spec.revision:
            return await self._read_to(latest + 1)
        self._log.append(stored := spec.model_copy(update={"revision": len(self._log)}))
        await self._read_to(stored.revision + 1)
        return stored

    async def _read_to(self, least):
        await self._dawdle()
        end = self._rng.randint(max(least, self._position), len(self._log))
        self._rows |= {row.name: row for row in self._log[self._position : end]}
        self._position = end

    async def _dawdle(self):
        for _ in range(self._rng.choice((0, 1, 2, 10))):
            await asyncio.sleep(0)


@pytest.fixture(autouse=True)
def _no_kafka(monkeypatch):
    async def check(*_):
        return Checked("sink", 1, [], {}, [])

    monkeypatch.setattr(PROVIDED, "_stand_ins", {})
    monkeypatch.setattr(connectors, "check", check)
    for module in (agent, vault, connectors):
        monkeypatch.setattr(module, "submit", View.submit)


async def cluster_of(seed):
    log, rng = [], random.Random(seed)
    world = SimpleNamespace(log=log, rng=rng, worker=lambda: View(log, rng))
    await Vault(world.worker()).set_secret("pin", "first-value")
    await Vault(world.worker()).set_connection("store", "s3", USES_PIN)
    return world


async def test_nothing_ever_uses_what_has_been_deleted():
    outcomes = set()
    for seed in SEEDS:
        world = await cluster_of(seed)

        async def delete_both(worker):
            await worker.delete(STORE)
            await worker.delete(PIN)

        results = await asyncio.gather(
            delete_both(Vault(world.worker())),
            Connectors(world.worker()).put("a", world.rng.choice((USES_PIN, USES_STORE))),
            Vault(world.worker()).set_connection("more", "s3", USES_PIN)
            if seed % 2
            else Connectors(world.worker()).put("b", USES_STORE),
            return_exceptions=True,
        )
        errors = [type(each) if isinstance(each, Exception) else None for each in results]
        assert set(errors) <= {None, Conflict, InvalidConfig}, results
        outcomes.add(errors[0])
        for end in range(len(world.log) + 1):
            await (view := View(world.log[:end], world.rng)).catch_up()
            assert all(is_stored(view.vault.row(name)) for name in view.vault.users()), seed
    assert outcomes == {None, Conflict}


async def test_an_editor_that_dies_at_any_step_leaves_each_user_one_restart():
    versions = set()
    for seed in SEEDS:
        world = await cluster_of(seed)
        for name, config in (("a", USES_PIN), ("b", USES_STORE), ("c", {})):
            await Connectors(world.worker()).put(name, config)
        editing = asyncio.create_task(Vault(world.worker()).set_secret("pin", "second-value"))
        for _ in range(world.rng.randrange(30)):
            await asyncio.sleep(0)
        editing.cancel()
        await asyncio.wait([editing])
        heirs = [world.worker(), world.worker()]
        for heir in heirs:
            await heir.catch_up()
        await asyncio.gather(*(agent.restart_users(heir, PIN) for heir in heirs))
        await heirs[0].catch_up()
        versions.add(version := Vault(heirs[0]).info(PIN)["version"])
        runs = [len({row.run for row in world.log if row.name == name}) for name in "abc"]
        assert (runs, heirs[0].vault.unsettled()) == ([version, version, 1], {}), seed
    assert versions == {1, 2}
