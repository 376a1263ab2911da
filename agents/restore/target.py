"""The topic that a restore writes to: making it, and checking that it fits."""

import time
from collections.abc import Collection, Mapping
from contextlib import aclosing

from tailrace.agents.restore.progress import Progress
from tailrace.agents.restore.request import Request, shown_time
from tailrace.agents.restore.survey import Source
from tailrace.config.clients import Client
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.log import read_between
from tailrace.wire.metadata import Topic
from tailrace.wire.refusals import Refusal
from tailrace.wire.topics import DEFAULT_MAX_MESSAGE_BYTES, create_topic, topic_configs

#: Records keep their timestamps, so retention by time could delete them on arrival.
NEW_TOPIC_CONFIGS = {"retention.ms": "-1", "message.timestamp.type": "CreateTime"}


class Target:
    def __init__(self, cluster: Cluster, source: Source, request: Request) -> None:
        self.name = request.target_of(source.topic)
        self.size_limit = DEFAULT_MAX_MESSAGE_BYTES
        self._cluster = cluster
        self._source = source
        self._request = request

    async def ensure(self, admin: Client) -> Topic:
        cluster, name, needed = self._cluster, self.name, max(self._source.files) + 1
        if not (topic := (await cluster.refresh([name])).get(name)):
            partitions, replicas = self._source.partitions, min(3, len(cluster.brokers))
            with Cluster(admin, "tailrace-restore-admin") as creator:
                await create_topic(creator, name, partitions, replicas, NEW_TOPIC_CONFIGS)
        elif topic.internal:
            raise Fatal(f"{name} is one of Kafka's own topics")
        elif len(topic.leaders) < needed:
            raise Fatal(
                f"topic {name} has no partition {needed - 1}, and records keep their partitions:"
                f" give it {self._source.partitions} in all, or choose some with --partition"
            )
        await cluster.await_leaders(TopicPartition(name, at) for at in self._source.files)
        return cluster.topics[name]

    async def check_configs(self, progress: Progress) -> None:
        name, source = self.name, self._source
        if (count := len(self._cluster.topics[name].leaders)) != source.partitions:
            progress.warn(
                f"topic {name} has {count} partitions and its source had {source.partitions}, so"
                " producers will send a key to another partition than it is restored to"
            )
        try:
            configs = await topic_configs(self._cluster, name)
        except Fatal as error:
            progress.warn(f"the retention of topic {name} is not checked: {error}")
            return
        self.size_limit = int(configs.get("max.message.bytes", self.size_limit))
        if int(configs.get("retention.bytes", -1)) >= 0:
            progress.warn(f"topic {name} has retention.bytes, past which it deletes records")
        if configs.get("message.timestamp.type") == "LogAppendTime":
            progress.warn(f"topic {name} has LogAppendTime, so records lose their timestamps")
        elif source.times and not self._request.ignore_retention:
            self._check_retention(configs, max(source.times[0], self._request.from_time or 0))

    async def check_holds_no_others(self, ours_until: Mapping[int, int]) -> None:
        """Each partition is given with the offset after what this restore has written to it."""
        ends = await self.ends(ours_until)
        for partition, start in ours_until.items():
            tp, end = TopicPartition(self.name, partition), ends[partition]
            if end <= start:
                continue
            # What a killed run left is aborted by now, and does not count.
            async with aclosing(read_between(self._cluster, tp, start, end)) as batches:
                async for raw in batches:
                    if raw.headers["records"].any():
                        raise Fatal(
                            f"{tp} holds records that are not from this restore: choose another"
                            " topic with --to, or give --append to write after them"
                        )

    async def ends(self, partitions: Collection[int]) -> dict[int, int]:
        wanted = [TopicPartition(self.name, partition) for partition in partitions]
        ends = await list_offsets(self._cluster, wanted, Edge.END)
        return {tp.partition: end for tp, end in ends.items()}

    def judge(self, refusal: Refusal) -> bool:
        origin = TopicPartition(self._source.topic, refusal.target.partition)
        advice = "Change the topic's config"
        if refusal.size and refusal.size > self.size_limit:
            advice = f"Raise its max.message.bytes to {refusal.size} or more"
        raise Fatal(
            f"topic {self.name} refuses the record at offset {refusal.first} of {origin}:"
            f" {refusal.reason}. {advice}, and run the restore again"
        )

    def _check_retention(self, configs: Mapping[str, str], oldest: int) -> None:
        retention = int(configs.get("retention.ms", -1))
        deletes = retention >= 0 and "delete" in configs.get("cleanup.policy", "delete")
        if deletes and oldest < time.time() * 1000 - retention:
            raise Fatal(
                f"topic {self.name} has retention.ms={retention}, and would delete records as old"
                f" as these ({shown_time(oldest)}): raise it, or give --ignore-retention"
            )
