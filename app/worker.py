"""The Faust app of a worker, and what it does from start to drain."""

import asyncio
import logging
import os
import sys
import warnings
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

import faust
from aiohttp import web
from faust.app.base import BootStrategy
from faust.exceptions import AlreadyConfiguredWarning
from mode import ServiceT
from yarl import URL

from tailrace.agents.commands import add_command_agent
from tailrace.agents.pulse import keep_pulse
from tailrace.agents.rotation import Rotations
from tailrace.agents.supervisor import Supervisor
from tailrace.agents.used_topics import publish_topics
from tailrace.agents.vault import apply_once_usable, finish_edits
from tailrace.app.access import require_token_off_loopback, worker_address
from tailrace.app.api import Api
from tailrace.app.credentials import broker_credentials
from tailrace.app.event_loop import LoopPolicy
from tailrace.app.flows import apply_flow, check_flows, remove_old_flows
from tailrace.app.guard import Guard
from tailrace.app.json_logs import FORMATTER, json_output
from tailrace.app.log_routes import attribute_lines
from tailrace.app.logs import filtered
from tailrace.app.own_secrets import follow_own_secrets
from tailrace.config.clients import store_files, worker_client
from tailrace.config.environment import load_worker_settings
from tailrace.config.files import Definition, blaming
from tailrace.config.mm2_file import ConnectorFiles, read_connector_files
from tailrace.config.providers import resolve, unlimited_providers
from tailrace.config.secrets import unmasked
from tailrace.config.vault import names_in
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.service.connectors import Conflict, Connectors, NotFound, TimedOut
from tailrace.service.following import follow_endpoints
from tailrace.service.health import Health
from tailrace.service.log_relay import relay_of
from tailrace.service.loggers import Loggers
from tailrace.service.validation import check
from tailrace.service.warming import warm_up
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.shared import LosslessTableManager

RETRY_SECONDS = 1.0
NEVER = 86_400.0
UNLIMITED_PROVIDER = (
    "Config provider %s has no allowed.paths or allowlist.pattern, so whoever can create a"
    " connector can read nearly all that it can; see docs/providers.md"
)

log = logging.getLogger(__name__)


class KafkaOnly(BootStrategy):
    """Faust's own web server would publish the tables, secrets and all, so it never starts."""

    enable_sensors = False

    def web_server(self) -> Iterable[ServiceT]:
        return []


class WorkerApp(faust.App):
    BootStrategy = KafkaOnly
    logger = logging.getLogger("faust.app")

    def __init__(
        self, settings: WorkerSettings, notes: dict[str, str], run: ConnectorFiles | None
    ) -> None:
        self._settings = settings
        session_timeout = settings.session_timeout_ms / 1000
        super().__init__(
            settings.workers_group,
            # Faust would let variables such as BROKER_URL override what is set here.
            env={},
            broker=[f"kafka://{address}" for address in settings.bootstrap],
            broker_client_id=settings.client_id,
            broker_credentials=broker_credentials(lambda: worker_client(self._settings)),
            broker_session_timeout=session_timeout,
            broker_heartbeat_interval=min(
                settings.heartbeat_interval_ms / 1000, session_timeout / 3
            ),
            broker_rebalance_timeout=session_timeout + 20,
            broker_request_timeout=session_timeout + 30,
            broker_commit_interval=NEVER,
            producer_request_timeout=15.0,
            # Faust's check also fails if a change comes while it asks for the topic's offsets.
            # `Health` finds lost records without that race.
            recovery_consistency_check=False,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_bind=settings.api_host,
            web_port=settings.api_port,
            web_host="localhost",
            TableManager=LosslessTableManager,
            Worker="tailrace.app.process:Process",
        )
        self._notes = notes
        self._standalone = run is not None
        self._files = run or read_connector_files(map(Path, settings.connector_paths))
        self._flows: list[Definition] = []
        # The files given to a worker are as much its own config as its properties are.
        stores, followed = [*settings.store_paths], [*settings.file_paths]
        for path, file in self._files.plain.items():
            with blaming(path):
                stores += resolve(store_files(file.config), settings).values()
                if name := file.config.get("file", "").strip():
                    followed += resolve({"file": name}, settings).values()
        for flows in self._files.mm2:
            for file in flows.definitions:
                with flows.blaming(file.name):
                    stores += resolve(store_files(file.config), settings).values()
        paths = {"store_paths": tuple(stores), "file_paths": tuple(followed)}
        settings = settings.model_copy(update=paths)
        self.cluster = Cluster(self, settings)
        self._settings = self.cluster.settings
        FORMATTER.scrubber = self.cluster.scrubber
        self._connectors = Connectors(self.cluster)
        self._supervisor = Supervisor(self.cluster, warm_up)
        self._health = Health(self.cluster)
        self._loggers = Loggers(self.cluster)
        add_command_agent(self.cluster)

    async def on_first_start(self) -> None:
        """In place of Faust's, which makes data folders. A bad setup is refused before Kafka."""
        settings = self.cluster.settings
        address = worker_address(
            settings, self.conf.web_host, self.conf.web_bind, self.conf.web_port
        )
        # Faust warns because it has read the URL already, but that was only to print it.
        with warnings.catch_warnings(action="ignore", category=AlreadyConfiguredWarning):
            self.conf.canonical_url = URL(f"http://{address}/{uuid4().hex[:12]}")
        FORMATTER.worker = address
        logging.root.addHandler(filtered(relay_of(self.cluster).lines))
        for key, why in self._notes.items():
            log.warning("Worker setting %s has no effect: %s", key, why)
        for alias in unlimited_providers(settings):
            log.warning(UNLIMITED_PROVIDER, alias)
        for path, file in self._files.plain.items():
            with blaming(path):
                config = unmasked(file.config, stored={}, secret=())
                if not names_in(config, settings.providers):
                    await check(config, settings)
        for flows in self._files.mm2:
            self._flows += await check_flows(flows, settings)
        if self.conf.web_enabled:
            await self._listen()
        while True:
            try:
                await self.cluster.topics.ensure()
                break
            except Transient as error:
                self._health.report(str(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def _work(self) -> None:
        cluster = self.cluster
        await cluster.changes.until(lambda: cluster.workers)
        self._loggers.obey_cluster()
        self.add_future(relay_of(cluster).serve())
        self.add_future(publish_topics(cluster))
        self.add_future(Rotations(cluster, lambda: self._supervisor.runs).follow())
        self.add_future(keep_pulse(cluster))
        await self._apply_files()
        self._health.enter("healthy")
        log.info("Worker %s of cluster %s is ready", worker_id(cluster.me), cluster.settings.group)
        await asyncio.gather(self._supervisor.supervise(), self._supervisor.publish())

    async def on_start(self) -> None:
        await super().on_start()
        self.add_future(self._health.watch())
        self.add_future(self._work())
        self.add_future(follow_own_secrets(self.cluster))
        self.add_future(finish_edits(self.cluster))
        self.add_future(follow_endpoints(self.cluster))

    async def drain(self) -> None:
        self._health.enter("stopping")
        await self._supervisor.drain()

    async def _listen(self) -> None:
        settings = self.cluster.settings
        first, *others = settings.listeners
        listeners = [first._replace(host=self.conf.web_bind, port=self.conf.web_port), *others]
        for listener in listeners:
            require_token_off_loopback(listener.host, settings.api_token)
        api = Api(self.cluster, self._connectors, self._health, self._loggers)
        application = api.application()
        application.middlewares.insert(0, attribute_lines)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        for is_https, host, port in listeners:
            context = settings.https_context() if is_https else None
            try:
                await web.TCPSite(runner, host, port, ssl_context=context).start()
            except OSError as error:
                raise Fatal(f"cannot listen on {host} port {port}: {error.strerror}") from None
            log.info("The API listens on %s port %d", host, port)
        if settings.grpc_port:
            from tailrace.app.yandex.grpc_server import serve

            guard = Guard(self.cluster, self._connectors, self._health)
            own_host = self.conf.canonical_url.host or first.host
            self._grpc_server = await serve(self.cluster, guard, listeners, own_host)

    async def _apply_files(self) -> None:
        cluster, connectors, alone = self.cluster, self._connectors, self._standalone
        if self._files.mm2:
            await self._insist(partial(remove_old_flows, cluster, connectors, self._files))
        for file in self._files.plain.values():
            apply = partial(self._insist, partial(connectors.apply_file, file, always=alone))
            if names_in(file.config, cluster.settings.providers):
                self.add_future(apply_once_usable(file.name, apply))
            else:
                await apply()
        for flow in self._flows:
            await self._insist(partial(apply_flow, cluster, connectors, flow, standalone=alone))

    async def _insist(self, change: Callable[[], Awaitable[None]]) -> None:
        """It is tried again too if another worker has just deleted what it is about."""
        while True:
            try:
                return await change()
            except Conflict as error:
                return log.error("%s", error)
            except NotFound:
                continue
            except (Transient, TimedOut) as error:
                self._health.report(str(error))
                await asyncio.sleep(RETRY_SECONDS)


def build_app(
    settings: WorkerSettings, notes: dict[str, str], run: ConnectorFiles | None = None
) -> WorkerApp:
    """`run` holds the files of a standalone worker."""
    if settings.log_format == "json":
        json_output()
    asyncio.set_event_loop_policy(LoopPolicy())
    return WorkerApp(settings, notes, run)


@cache
def app_from_environment() -> WorkerApp:
    """Exits with the cause if the settings or the connector files are wrong."""
    try:
        return build_app(*load_worker_settings(os.environ))
    except InvalidConfig as error:
        sys.exit(f"tailrace: {error}")
