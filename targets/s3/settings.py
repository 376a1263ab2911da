"""The keys of Aiven's S3 sink."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator

from tailrace.config.keys import REQUIRED, key
from tailrace.formats.compression import CodecName
from tailrace.targets.objects.names import PREFIX_VARIABLES, Template, split_template
from tailrace.targets.objects.patience import Backoff
from tailrace.targets.objects.settings import ObjectSettings, TimeSource, Zone, parse_zone
from tailrace.targets.objects.store import Store
from tailrace.targets.s3.connection import (
    MIN_PART_SIZE,
    Bucket,
    Connection,
    Encryption,
    Endpoint,
    ExternalId,
    Region,
    Role,
    RoleArn,
    SessionName,
    SharedKeys,
    check_provider,
    provider_links,
)


def _check_prefix(text: str) -> str:
    split_template(text, PREFIX_VARIABLES)
    return text


class BucketSettings(SharedKeys):
    """Those that say how to reach the bucket."""

    bucket: Bucket = key(
        "aws.s3.bucket.name", REQUIRED, "The bucket, which must exist.", formerly="aws_s3_bucket"
    )
    region: Region = key(
        "aws.s3.region", "us-east-1", "The bucket's region.", formerly="aws_s3_region"
    )
    endpoint: Endpoint | None = key(
        "aws.s3.endpoint", None, "The URL of a store other than AWS.", formerly="aws_s3_endpoint"
    )
    provider: Annotated[str, AfterValidator(check_provider)] | None = key(
        "aws.credentials.provider", None, "One of the AWS SDK's providers, if there is no key pair."
    )
    role_arn: RoleArn | None = key(
        "aws.sts.role.arn", None, "A role to assume with the worker's AWS credentials."
    )
    session_name: SessionName = key("aws.sts.role.session.name", "tailrace", "Its session's name.")
    external_id: ExternalId | None = key(
        "aws.sts.role.external.id", None, "The id that the role asks for.", secret=True
    )
    session_seconds: int = key(
        "aws.sts.role.session.duration", 3600, "A session's length in seconds.", ge=900, le=43_200
    )
    sts_endpoint: Endpoint | None = key(
        "aws.sts.config.endpoint", None, "The token service. Default: that of aws.s3.region."
    )
    # It shapes output, because a file ends before it has too many parts.
    part_size: int = key(
        "aws.s3.part.size.bytes",
        MIN_PART_SIZE,
        "Larger files are uploaded in parts of this size.",
        shapes=True,
        ge=MIN_PART_SIZE,
        le=2_000_000_000,
    )
    encryption: Encryption | None = key(
        "aws.s3.sse.algorithm", None, "Server-side encryption. Default: the bucket's own."
    )
    max_retries: int = key(
        "aws.s3.backoff.max.retries",
        3,
        "How often a request is retried before status shows it.",
        ge=1,
        le=30,
    )
    first_delay_ms: int = key(
        "aws.s3.backoff.delay.ms", 100, "The first wait before a retry. It doubles.", ge=1
    )
    max_delay_ms: int = key("aws.s3.backoff.max.delay.ms", 20_000, "The longest wait.", ge=1)

    inert: ClassVar[Mapping[str, str]] = {
        "aws.sts.*": "it does not describe a role",
        "aws.s3.fetch.*": "a sink reads no objects",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("store.url", "aws.s3.endpoint.*", "s3.endpoint*", "aws.endpoint*"),
            "set aws.s3.endpoint, or the files would go to AWS",
        ),
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if not settings.role_arn:
            idle = [name for name in config if name.startswith("aws.sts.")]
            notes |= dict.fromkeys(idle, "no role is assumed")
        elif settings.key_pair:
            notes["aws.access.key.id"] = "a role is assumed with the worker's own credentials"
        if settings.key_pair and settings.provider and not settings.role_arn:
            notes["aws.credentials.provider"] = "the key pair is used"
        return settings, notes

    def connection(self) -> Connection:
        role = None
        if self.role_arn:
            session = self.session_name, self.external_id, self.region, self.sts_endpoint
            role = Role(self.role_arn, *session, self.session_seconds)
        return Connection(
            self.bucket,
            self.region,
            self.endpoint,
            bucket_key="aws.s3.bucket.name",
            region_key="aws.s3.region",
            backoff=Backoff(self.first_delay_ms / 1000, self.max_delay_ms / 1000, self.max_retries),
            sweeps=self.sweeps,
            key_pair=None if role else self.key_pair,
            links=provider_links(self.provider),
            role=role,
            part_size=self.part_size,
            creation={"ServerSideEncryption": self.encryption} if self.encryption else {},
        )

    def open_store(self) -> AbstractAsyncContextManager[Store]:
        return self.connection().open()


class S3Settings(ObjectSettings, BucketSettings):
    prefix: Annotated[str, AfterValidator(_check_prefix)] | None = key(
        "aws.s3.prefix",
        None,
        "A template that names files <prefix><topic>-<partition>-<offset><suffix>.",
        shapes=True,
        formerly="aws_s3_prefix",
    )
    prefix_time_source: TimeSource = key(
        "timestamp.source", "wallclock", "The time that the prefix shows.", shapes=True
    )
    prefix_time_zone: Zone = key(
        "timestamp.timezone", "UTC", "The zone of the prefix's time.", shapes=True
    )

    default_compression: ClassVar[CodecName] = "gzip"
    inert: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("file.name.prefix", "file.prefix.template"),
        "on S3 a prefix goes in file.name.template or aws.s3.prefix",
    )

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if settings.value_encoding == "none" and not settings.raw_values:
            notes["format.output.fields.value.encoding"] = "format.output.fields is not set"
        return settings, notes

    @property
    def raw_values(self) -> bool:
        return super().raw_values and bool(self.listed_fields)

    @property
    def needs_salt(self) -> bool:
        """S3's version of an object is a hash of its bytes, so equal ones pass for unchanged."""
        return self.template_keeps_last

    def prefix_template(self) -> Template | None:
        if self.prefix is None:
            return None
        pieces = split_template(self.prefix, PREFIX_VARIABLES)
        event_time = self.prefix_time_source == "event"
        return Template(pieces, event_time, parse_zone(self.prefix_time_zone))
