"""Kafka through librdkafka, a client that shares no code with Tailrace."""

import functools
import time

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.waiting import eventually

TIMEOUT = 60


def client_config(bootstrap):
    return {"bootstrap.servers": bootstrap, "log_level": 2, "reconnect.backoff.max.ms": 500}


@functools.cache
def admin(bootstrap):
    return AdminClient(client_config(bootstrap))


def partitions_of(bootstrap, topic):
    """The topic's partition numbers; none if it does not exist."""
    return sorted(admin(bootstrap).list_topics(topic, TIMEOUT).topics[topic].partitions)


def end_offsets(bootstrap, topic):
    """Each partition's high watermark."""
    wanted = {
        TopicPartition(topic, p): OffsetSpec.latest() for p in partitions_of(bootstrap, topic)
    }
    if not wanted:
        return {}
    answers = admin(bootstrap).list_offsets(wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED)
    return {tp.partition: answer.result(TIMEOUT).offset for tp, answer in answers.items()}


def create_topic(bootstrap, topic, partitions=1, config=None, replicas=1):
    new = NewTopic(topic, partitions, replicas, config=config or {})
    admin(bootstrap).create_topics([new])[topic].result(TIMEOUT)
    _await_leaders(bootstrap, topic, partitions)


def grow_topic(bootstrap, topic, partitions):
    admin(bootstrap).create_partitions([NewPartitions(topic, partitions)])[topic].result(TIMEOUT)
    _await_leaders(bootstrap, topic, partitions)


def delete_topic(bootstrap, topic):
    admin(bootstrap).delete_topics([topic])[topic].result(TIMEOUT)
    eventually(lambda: not partitions_of(bootstrap, topic))


def delete_records(bootstrap, topic, partition, before):
    answers = admin(bootstrap).delete_records([TopicPartition(topic, partition, before)])
    for answer in answers.values():
        answer.result(TIMEOUT)


def group_offsets(bootstrap, group):
    answers = admin(bootstrap).list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    listed = answers[group].result(TIMEOUT).topic_partitions
    return {(tp.topic, tp.partition): tp.offset for tp in listed}


def delete_group(bootstrap, group):
    """Delete the group and its offsets, once its last member has left."""

    def deleted():
        error = admin(bootstrap).delete_consumer_groups([group])[group].exception(TIMEOUT)
        assert error is None, error

    eventually(deleted)


def producer(bootstrap, config=None):
    return Producer({**client_config(bootstrap), "enable.idempotence": True, **(config or {})})


def produce(bootstrap, topic, records, partition=0, config=None, transaction=None):
    """Write and await records: each a value, or a dict of arguments for `Producer.produce`.

    `config` adds librdkafka settings. `transaction` is "commit" or "abort".
    """
    identity = {"transactional.id": f"test-{topic}"} if transaction else {}
    client = producer(bootstrap, {**identity, **(config or {})})
    # Otherwise the client looks the topic up only at its next one-second scan.
    client.list_topics(topic, TIMEOUT)
    if transaction:
        client.init_transactions(TIMEOUT)
        client.begin_transaction()
    outcomes = []
    for count, record in enumerate(records, 1):
        fields = record if isinstance(record, dict) else {"value": record}
        client.produce(
            topic,
            on_delivery=lambda error, _: outcomes.append(error),
            **{"partition": partition, **fields},
        )
        if count % 50_000 == 0:
            client.flush(TIMEOUT)
    assert client.flush(TIMEOUT) == 0
    assert not any(outcomes), next(filter(None, outcomes))
    if transaction:
        {"commit": client.commit_transaction, "abort": client.abort_transaction}[transaction](
            TIMEOUT
        )


def read_to_end(bootstrap, topic, isolation="read_committed", partitions=None):
    """The messages that a consumer can see now, by partition and then offset."""
    unfinished = set(partitions or partitions_of(bootstrap, topic))
    consumer = Consumer(
        {
            **client_config(bootstrap),
            "group.id": "test-reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "check.crcs": True,
            "fetch.wait.max.ms": 10,
        }
    )
    messages = []
    deadline = time.monotonic() + TIMEOUT
    try:
        consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in unfinished])
        while unfinished:
            if time.monotonic() > deadline:
                raise TimeoutError(f"did not reach the end of {topic}, partitions {unfinished}")
            for message in consumer.consume(10_000, 0.02):
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(message.error())
    finally:
        consumer.close()
    return sorted(messages, key=lambda message: message.partition())


def _await_leaders(bootstrap, topic, partitions):
    def led():
        try:
            return len(end_offsets(bootstrap, topic)) == partitions
        except KafkaException as error:
            raise AssertionError(error) from error

    eventually(led, interval=0.02)
