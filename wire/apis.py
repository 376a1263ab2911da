"""The requests that Tailrace sends, and their responses, as Kafka's protocol defines them."""

from tailrace.wire.schema import (
    Api,
    Array,
    blob,
    boolean,
    int8,
    int16,
    int32,
    int64,
    message,
    own_id,
    rows,
    text,
    topic,
    uuid,
)

NO_TOPIC_ID = bytes(16)
READ_UNCOMMITTED, READ_COMMITTED = 0, 1

_OUTCOME = message(throttle_ms=int32, error=int16)
_PARTITION_OUTCOMES = rows(name=topic, partitions=rows(index=int32, error=int16))
_TOPIC_OUTCOMES = message(throttle_ms=int32, topics=rows(name=topic, error=int16, reason=text))
_PARTITION_LIST = rows(name=topic, partitions=Array(int32))

API_VERSIONS = Api(
    "ApiVersions",
    key=18,
    versions=range(1),
    request=message(),
    response=message(error=int16, apis=rows(key=int16, oldest=int16, newest=int16)),
)

SASL_HANDSHAKE = Api(
    "SaslHandshake",
    key=17,
    versions=range(1, 2),
    request=message(mechanism=text),
    response=message(error=int16, mechanisms=Array(text)),
)

SASL_AUTHENTICATE = Api(
    "SaslAuthenticate",
    key=36,
    versions=range(2),
    request=message(data=blob),
    response=message(error=int16, reason=text, data=blob, lifetime_ms=int64(0).since(1)),
)

METADATA = Api(
    "Metadata",
    key=3,
    versions=range(4, 11),
    flexible=9,
    request=message(
        topics=rows(id=uuid(NO_TOPIC_ID).since(10), name=topic),
        create_topics=boolean(False),
        cluster_rights=boolean(False).since(8),
        topic_rights=boolean(False).since(8),
    ),
    response=message(
        throttle_ms=int32,
        brokers=rows(node=int32, host=text, port=int32, rack=text),
        cluster_id=text,
        controller=int32,
        topics=rows(
            error=int16,
            name=topic,
            id=uuid(NO_TOPIC_ID).since(10),
            internal=boolean,
            partitions=rows(
                error=int16,
                index=int32,
                leader=int32,
                epoch=int32(-1).since(7),
                replicas=Array(int32),
                in_sync=Array(int32),
                offline=Array(int32).since(5),
            ),
            rights=int32(0).since(8),
        ),
        rights=int32.since(8),
    ),
)

FETCH = Api(
    "Fetch",
    key=1,
    versions=range(4, 14),
    flexible=12,
    request=message(
        replica=int32(-1),
        max_wait_ms=int32,
        min_bytes=int32(1),
        max_bytes=int32,
        isolation=int8(READ_COMMITTED),
        session=int32(0).since(7),
        session_epoch=int32(-1).since(7),
        topics=rows(
            name=topic.until(12),
            id=uuid.since(13),
            partitions=rows(
                index=int32,
                current_epoch=int32.since(9),
                offset=int64,
                last_epoch=int32.since(12),
                log_start=int64(-1).since(5),
                max_bytes=int32,
            ),
        ),
        forgotten=rows(name=topic.until(12), id=uuid.since(13), partitions=Array(int32))(()).since(
            7
        ),
        rack=text("").since(11),
    ),
    response=message(
        throttle_ms=int32,
        error=int16(0).since(7),
        session=int32(0).since(7),
        topics=rows(
            name=topic(None).until(12),
            id=uuid.since(13),
            partitions=rows(
                index=int32,
                error=int16,
                high_watermark=int64,
                last_stable=int64,
                log_start=int64.since(5),
                diverging=message(epoch=int32, end=int64).tagged(0),
                aborted=rows(producer=int64, first=int64),
                read_replica=int32.since(11),
                records=blob,
            ),
        ),
    ),
)

LIST_OFFSETS = Api(
    "ListOffsets",
    key=2,
    versions=range(2, 4),
    request=message(
        replica=int32(-1),
        isolation=int8,
        topics=rows(name=topic, partitions=rows(index=int32, timestamp=int64)),
    ),
    response=message(
        throttle_ms=int32,
        topics=rows(
            name=topic, partitions=rows(index=int32, error=int16, timestamp=int64, offset=int64)
        ),
    ),
)

# From version 12 on, a broker may apply the second transaction protocol, which is not ours.
PRODUCE = Api(
    "Produce",
    key=0,
    versions=range(3, 9),
    request=message(
        transactional_id=own_id,
        acks=int16(-1),
        timeout_ms=int32,
        topics=rows(name=topic, partitions=rows(index=int32, records=blob)),
    ),
    response=message(
        topics=rows(
            name=topic,
            partitions=rows(
                index=int32,
                error=int16,
                offset=int64,
                append_time=int64,
                log_start=int64.since(5),
                bad_records=rows(index=int32, reason=text)(()).since(8),
                reason=text(None).since(8),
            ),
        ),
        throttle_ms=int32,
    ),
)

FIND_COORDINATOR = Api(
    "FindCoordinator",
    key=10,
    versions=range(1, 3),
    request=message(key=own_id, kind=int8),
    response=message(
        throttle_ms=int32, error=int16, reason=text, node=int32, host=text, port=int32
    ),
)

JOIN_GROUP = Api(
    "JoinGroup",
    key=11,
    versions=range(2, 5),
    request=message(
        group=own_id,
        session_timeout_ms=int32,
        rebalance_timeout_ms=int32,
        member=text,
        protocol_type=text("consumer"),
        protocols=rows(name=text, metadata=blob),
    ),
    response=message(
        throttle_ms=int32,
        error=int16,
        generation=int32,
        protocol=text,
        leader=text,
        member=text,
        members=rows(member=text, metadata=blob),
    ),
)

SYNC_GROUP = Api(
    "SyncGroup",
    key=14,
    versions=range(1, 3),
    request=message(
        group=own_id, generation=int32, member=text, assignments=rows(member=text, assignment=blob)
    ),
    response=message(throttle_ms=int32, error=int16, assignment=blob),
)

#: What members of a "consumer" group exchange. Kafka's tools and offset expiry read these.
SUBSCRIPTION = message(version=int16(0), topics=Array(topic), user_data=blob(()))
ASSIGNMENT = message(version=int16(0), topics=_PARTITION_LIST, user_data=blob)

HEARTBEAT = Api(
    "Heartbeat",
    key=12,
    versions=range(1, 3),
    request=message(group=own_id, generation=int32, member=text),
    response=_OUTCOME,
)

LEAVE_GROUP = Api(
    "LeaveGroup",
    key=13,
    versions=range(1, 3),
    request=message(group=own_id, member=text),
    response=_OUTCOME,
)

OFFSET_COMMIT = Api(
    "OffsetCommit",
    key=8,
    versions=range(3, 7),
    request=message(
        group=own_id,
        generation=int32,
        member=text,
        retention_ms=int64(-1).until(4),
        topics=rows(
            name=topic,
            partitions=rows(index=int32, offset=int64, epoch=int32(-1).since(6), metadata=text),
        ),
    ),
    response=message(throttle_ms=int32, topics=_PARTITION_OUTCOMES),
)

OFFSET_FETCH = Api(
    "OffsetFetch",
    key=9,
    versions=range(3, 8),
    flexible=6,
    request=message(group=own_id, topics=_PARTITION_LIST, stable=boolean(True).since(7)),
    response=message(
        throttle_ms=int32,
        topics=rows(
            name=topic,
            partitions=rows(
                index=int32, offset=int64, epoch=int32.since(5), metadata=text, error=int16
            ),
        ),
        error=int16,
    ),
)

LIST_GROUPS = Api(
    "ListGroups",
    key=16,
    versions=range(1, 3),
    request=message(),
    response=message(throttle_ms=int32, error=int16, groups=rows(name=text, protocol_type=text)),
)

INIT_PRODUCER_ID = Api(
    "InitProducerId",
    key=22,
    versions=range(2),
    request=message(transactional_id=own_id, timeout_ms=int32),
    response=message(throttle_ms=int32, error=int16, producer=int64, epoch=int16),
)

ADD_PARTITIONS_TO_TXN = Api(
    "AddPartitionsToTxn",
    key=24,
    versions=range(2),
    request=message(transactional_id=own_id, producer=int64, epoch=int16, topics=_PARTITION_LIST),
    response=message(throttle_ms=int32, topics=_PARTITION_OUTCOMES),
)

ADD_OFFSETS_TO_TXN = Api(
    "AddOffsetsToTxn",
    key=25,
    versions=range(2),
    request=message(transactional_id=own_id, producer=int64, epoch=int16, group=own_id),
    response=_OUTCOME,
)

# Only from version 3 on does the broker check the group's generation, which fences old owners.
TXN_OFFSET_COMMIT = Api(
    "TxnOffsetCommit",
    key=28,
    versions=range(3, 4),
    flexible=3,
    request=message(
        transactional_id=own_id,
        group=own_id,
        producer=int64,
        epoch=int16,
        generation=int32,
        member=text,
        instance=text(None),
        topics=rows(
            name=topic, partitions=rows(index=int32, offset=int64, epoch=int32(-1), metadata=text)
        ),
    ),
    response=message(throttle_ms=int32, topics=_PARTITION_OUTCOMES),
)

END_TXN = Api(
    "EndTxn",
    key=26,
    versions=range(2),
    request=message(transactional_id=own_id, producer=int64, epoch=int16, commit=boolean),
    response=_OUTCOME,
)

CREATE_TOPICS = Api(
    "CreateTopics",
    key=19,
    versions=range(2, 5),
    request=message(
        topics=rows(
            name=topic,
            partitions=int32,
            replicas=int16,
            assignments=rows()(()),
            configs=rows(name=text, value=text),
        ),
        timeout_ms=int32,
        validate_only=boolean(False),
    ),
    response=_TOPIC_OUTCOMES,
)

CREATE_PARTITIONS = Api(
    "CreatePartitions",
    key=37,
    versions=range(2),
    request=message(
        topics=rows(name=topic, partitions=int32, assignments=rows()(None)),
        timeout_ms=int32,
        validate_only=boolean(False),
    ),
    response=_TOPIC_OUTCOMES,
)

DESCRIBE_CONFIGS = Api(
    "DescribeConfigs",
    key=32,
    versions=range(1, 3),
    request=message(
        topics=rows(kind=int8(2), name=topic, keys=Array(text)(None)), synonyms=boolean(False)
    ),
    response=message(
        throttle_ms=int32,
        topics=rows(
            error=int16,
            reason=text,
            kind=int8,
            name=topic,
            configs=rows(
                name=text,
                value=text,
                read_only=boolean,
                source=int8,
                sensitive=boolean,
                synonyms=rows(name=text, value=text, source=int8),
            ),
        ),
    ),
)
