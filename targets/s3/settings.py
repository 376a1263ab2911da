"""The keys of Aiven's S3 sink."""

import re
from collections.abc import Mapping
from contextlib import (
    AbstractAsyncContextManager,
)
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from botocore.utils import is_valid_endpoint_url, is_valid_ipv6_endpoint_url
from pydantic import AfterValidator, model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.compression import CodecName
from tailrace.targets.objects.names import PREFIX_VARIABLES, Template, split_template
from tailrace.targets.objects.settings import ObjectSettings, TimeSource, Zone, parse_zone
from tailrace.targets.objects.store import Store
from tailrace.targets.s3.client import connect

MIN_PART_SIZE = 5 << 20
DEFAULT_CHAINS = (
    "com.amazonaws.auth.defaultawscredentialsproviderchain",
    "software.amazon.awssdk.auth.credentials.defaultcredentialsprovider",
)


def _check_bucket(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{3,255}", name, re.ASCII):
        raise ValueError("should be a bucket's name alone, with no s3:// and no path")
    return name


def _check_region(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", name.lower()):
        raise ValueError("should be a region such as eu-west-1")
    return name.lower()


def _check_endpoint(text: str) -> str:
    url = urlsplit(text if "://" in text else f"https://{text}")
    if url.scheme not in ("http", "https") or "@" in url.netloc or url.query or url.port == 0:
        raise ValueError("should be an http or https URL, with no user name and no query")
    if not is_valid_endpoint_url(url.geturl()) and not is_valid_ipv6_endpoint_url(url.geturl()):
        raise ValueError("does not hold a legal host name")
    return url.geturl()


def _check_prefix(text: str) -> str:
    split_template(text, PREFIX_VARIABLES)
    return text


class S3Settings(ObjectSettings):
    bucket: Annotated[str, AfterValidator(_check_bucket)] = key(
        "aws.s3.bucket.name", REQUIRED, "The bucket, which must exist.", formerly="aws_s3_bucket"
    )
    region: Annotated[str, AfterValidator(_check_region)] = key(
        "aws.s3.region", "us-east-1", "The bucket's region.", formerly="aws_s3_region"
    )
    endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = key(
        "aws.s3.endpoint", None, "The URL of a store other than AWS.", formerly="aws_s3_endpoint"
    )
    access_key_id: str | None = key(
        "aws.access.key.id",
        None,
        "With no key pair, the worker's default AWS credentials are used.",
        secret=True,
        formerly="aws_access_key_id",
    )
    secret_access_key: str | None = key(
        "aws.secret.access.key",
        None,
        "The secret of the key pair.",
        secret=True,
        formerly="aws_secret_access_key",
    )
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
    # It shapes output, because a file ends before it has too many parts.
    part_size: int = key(
        "aws.s3.part.size.bytes",
        MIN_PART_SIZE,
        "Larger files are uploaded in parts of this size.",
        shapes=True,
        ge=MIN_PART_SIZE,
        le=2_000_000_000,
    )
    encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = key(
        "aws.s3.sse.algorithm", None, "Server-side encryption. Default: the bucket's own."
    )
    max_retries: int = key(
        "aws.s3.backoff.max.retries",
        3,
        "How often a request is retried before the task starts again from its position.",
        ge=1,
        le=30,
    )

    default_compression: ClassVar[CodecName] = "gzip"
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("file.name.prefix", "file.prefix.template"),
            "on S3 a prefix goes in file.name.template or aws.s3.prefix",
        ),
        **dict.fromkeys(
            ("aws.s3.backoff.delay.ms", "aws.s3.backoff.max.delay.ms"),
            "retries follow the AWS client's standard backoff",
        ),
        **dict.fromkeys(
            (f"aws.credentials.provider={name}" for name in (*DEFAULT_CHAINS, "")),
            "the default credentials are used whenever there is no key pair",
        ),
        **dict.fromkeys(("aws.sts.role.arn=", "aws.sts.*"), "no role is assumed"),
        "aws.s3.fetch.*": "a sink reads no objects",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("store.url", "aws.s3.endpoint.*", "s3.endpoint*", "aws.endpoint*"),
            "set aws.s3.endpoint, or the files would go to AWS",
        ),
        "aws.sts.role.arn": "assumed roles are not supported yet",
        "aws.credentials.provider": "Java providers cannot run here: "
        "remove the key to use the worker's default AWS credentials",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if settings.value_encoding == "none" and not settings.raw_values:
            notes["format.output.fields.value.encoding"] = "format.output.fields is not set"
        return settings, notes

    @model_validator(mode="after")
    def _check_key_pair(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            missing = "aws.secret.access.key" if self.access_key_id else "aws.access.key.id"
            raise InvalidConfig({missing: "is required with the other half of the key pair"})
        return self

    @property
    def raw_values(self) -> bool:
        return super().raw_values and bool(self.listed_fields)

    def prefix_template(self) -> Template | None:
        if self.prefix is None:
            return None
        pieces = split_template(self.prefix, PREFIX_VARIABLES)
        event_time = self.prefix_time_source == "event"
        return Template(pieces, event_time, parse_zone(self.prefix_time_zone))

    def open_store(self) -> AbstractAsyncContextManager[Store]:
        return connect(self)
