"""The keys of Confluent's S3 sink that say where and as whom it writes."""

import base64
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import quote, urlencode, urlsplit

from pydantic import AfterValidator, model_validator

from tailrace.config.keys import REQUIRED, AnyCase, Names, key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.objects.patience import Backoff
from tailrace.targets.objects.store import Store
from tailrace.targets.s3.connection import (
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
    matching,
    provider_links,
)

ROLE_PROVIDER = "io.confluent.connect.s3.auth.AwsAssumeRoleCredentialsProvider"
STS = "s3.credentials.provider.sts."
MAX_TAGS = 10

Acl = Literal[
    "private",
    "public-read",
    "public-read-write",
    "authenticated-read",
    "aws-exec-read",
    "bucket-owner-read",
    "bucket-owner-full-control",
]


def _check_provider(name: str) -> str:
    return ROLE_PROVIDER if name.lower() == ROLE_PROVIDER.lower() else check_provider(name)


def _check_tags(pairs: tuple[str, ...]) -> tuple[str, ...]:
    if len(pairs) > MAX_TAGS or not all(pair.find(":") > 0 for pair in pairs):
        raise ValueError(f"should be at most {MAX_TAGS} pairs, such as team:data,tier:cold")
    return pairs


def _check_proxy(text: str) -> str:
    try:
        url = urlsplit(text)
        is_legal = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_legal = False
    if not is_legal:
        raise ValueError("should be an http or https URL")
    return text


class ConfluentStore(SharedKeys):
    bucket: Bucket = key("s3.bucket.name", REQUIRED, "The bucket, which must exist.")
    region: Region = key("s3.region", "us-west-2", "The bucket's region.")
    endpoint: Endpoint | None = key("store.url", None, "The URL of a store other than AWS.")
    path_style: bool = key(
        "s3.path.style.access.enabled", True, "Whether store.url takes the bucket in the path."
    )
    accelerated: bool = key("s3.wan.mode", False, "Whether to use S3's accelerated endpoint.")
    provider: Annotated[str, AfterValidator(_check_provider)] | None = key(
        "s3.credentials.provider.class",
        None,
        "Confluent's provider of an assumed role, or one of the AWS SDK's own.",
    )
    role_arn: RoleArn | None = key(f"{STS}role.arn", None, "The role to assume.")
    session_name: SessionName = key(f"{STS}role.session.name", "tailrace", "Its session's name.")
    external_id: ExternalId | None = key(
        f"{STS}role.external.id", None, "The id that the role asks for.", secret=True
    )
    sts_region: Region | None = key(f"{STS}region", None, "Where to ask. Default: s3.region.")
    encryption: Encryption | None = key(
        "s3.ssea.name", None, "Server-side encryption. Default: the bucket's own."
    )
    kms_key: Annotated[str, matching("[!-~]+", "a key's id, alias or ARN")] | None = key(
        "s3.sse.kms.key.id", None, "The key for aws:kms."
    )
    customer_key: (
        Annotated[str, matching("[A-Za-z0-9+/]{43}=", "a 256-bit key in base64")] | None
    ) = key("s3.sse.customer.key", None, "Your own key for AES256, in base64.", secret=True)
    acl: Annotated[Acl, AnyCase] | None = key("s3.acl.canned", None, "Each object's canned ACL.")
    tagging: bool = key("s3.object.tagging", False, "Whether objects get the tags below.")
    tags: Annotated[Names, AfterValidator(_check_tags)] = key(
        "s3.object.tagging.key.value.pairs", (), "Tags, as name:value,name:value."
    )
    proxy_url: Annotated[str, AfterValidator(_check_proxy)] | None = key(
        "s3.proxy.url", None, "A proxy for requests to the store.", secret=True
    )
    proxy_user: str | None = key("s3.proxy.user", None, "The proxy's user.")
    proxy_password: str | None = key("s3.proxy.password", None, "Its password.", secret=True)
    part_retries: int = key(
        "s3.part.retries", 3, "How often a request is retried before status shows it.", ge=0
    )
    backoff_ms: int = key(
        "s3.retry.backoff.ms", 200, "The first wait before a retry. It doubles up to 20 s.", ge=0
    )

    inert: ClassVar[Mapping[str, str]] = {
        "s3.part.size": "parts have 5 MiB, so that many open files fit in the memory budget",
        "s3.elastic.buffer.*": "buffers always grow on demand",
        "s3.send.digest": "every body is sent with its digest",
        "s3.http.send.expect.continue": "large bodies are always announced",
        "s3.object.behavior.on.tagging.error": "tags are stored with the object, or neither is",
        "enable.conditional.writes": "writes are always conditional",
        **dict.fromkeys(
            ("storage.class=", "storage.class=io.confluent.connect.s3.storage.s3storage"),
            "the store is always S3",
        ),
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "storage.class": "Java stores cannot run here",
        "s3.credentials.provider.*": "only the keys of Confluent's assumed role are known",
        **dict.fromkeys(
            ("aws.s3.endpoint*", "s3.endpoint*", "aws.endpoint*"),
            "set store.url, or the files would go to AWS",
        ),
        "aws.sts.role.arn": f"set {STS}role.arn",
        "aws.s3.sse.algorithm": "set s3.ssea.name",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if settings.tagging:
            notes["s3.object.tagging"] = "startOffset, endOffset and recordCount are not written"
        elif settings.tags:
            notes["s3.object.tagging.key.value.pairs"] = "s3.object.tagging is not true"
        return settings, notes

    @model_validator(mode="after")
    def _check_store(self) -> Self:
        is_plain = (self.endpoint or "").startswith("http:")
        checks = [
            (
                self.provider == ROLE_PROVIDER and not self.role_arn,
                (f"{STS}role.arn", "is required by s3.credentials.provider.class"),
            ),
            (
                self.role_arn and self.provider != ROLE_PROVIDER,
                ("s3.credentials.provider.class", f"must be {ROLE_PROVIDER} to assume a role"),
            ),
            (
                self.kms_key and self.encryption in (None, "AES256"),
                ("s3.sse.kms.key.id", "needs s3.ssea.name=aws:kms"),
            ),
            (
                self.customer_key and (self.encryption != "AES256" or is_plain),
                ("s3.sse.customer.key", "needs s3.ssea.name=AES256, and https"),
            ),
            (self.accelerated and self.endpoint, ("s3.wan.mode", "cannot go with store.url")),
        ]
        if problems := dict(problem for is_wrong, problem in checks if is_wrong):
            raise InvalidConfig(problems)
        return self

    def connection(self) -> Connection:
        role = None
        if self.role_arn:
            region = self.sts_region or self.region
            role = Role(self.role_arn, self.session_name, self.external_id, region)
        return Connection(
            self.bucket,
            self.region,
            self.endpoint,
            bucket_key="s3.bucket.name",
            region_key="s3.region",
            backoff=Backoff(max(1, self.backoff_ms) / 1000, retries=self.part_retries),
            sweeps=self.sweeps,
            key_pair=self.key_pair,
            links=None if role else provider_links(self.provider),
            role=role,
            creation=self._creation(),
            customer_key=base64.b64decode(self.customer_key) if self.customer_key else None,
            path_style=self.path_style,
            accelerated=self.accelerated,
            proxy=self._proxy(),
        )

    def open_store(self) -> AbstractAsyncContextManager[Store]:
        return self.connection().open()

    def _creation(self) -> dict[str, Any]:
        tags = {name.strip(): text.strip() for name, text in (t.split(":", 1) for t in self.tags)}
        parameters = {
            "ServerSideEncryption": not self.customer_key and self.encryption,
            "SSEKMSKeyId": self.kms_key,
            "ACL": self.acl,
            "Tagging": self.tagging and urlencode(tags, quote_via=quote),
        }
        return {name: value for name, value in parameters.items() if value}

    def _proxy(self) -> str | None:
        if not (self.proxy_url and self.proxy_user):
            return self.proxy_url
        url = urlsplit(self.proxy_url)
        login = f"{quote(self.proxy_user, safe='')}:{quote(self.proxy_password or '', safe='')}"
        return f"{url.scheme}://{login}@{url.netloc.rpartition('@')[2]}"
