"""The keys of the store and of AWS credentials, in Iceberg's spelling and in Hadoop's."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import AfterValidator

from tailrace.config.keys import Settings, key
from tailrace.targets.s3.connection import (
    ExternalId,
    RoleArn,
    SessionName,
    matching,
    provider_links,
)

S3_SCHEMES = ("s3", "s3a", "s3n")
S3A = "iceberg.hadoop.fs.s3a."
ROLE = "iceberg.catalog.client.assume-role."
PROVIDER = "iceberg.catalog.client.credentials-provider"
NO_SSE = "not supported: set the bucket's default encryption"
AWS_HOST = re.compile(r"s3[.-](?:dualstack\.)?([a-z]{2}(?:-[a-z]+)+-\d+)\.amazonaws\.com")
#: Providers from outside the AWS SDK, as links of botocore's chain. Those with none read keys.
OTHER_PROVIDERS: Mapping[str, tuple[str, ...]] = {
    "org.apache.iceberg.aws.StaticCredentialsProvider": (),
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider": (),
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider": (),
    "org.apache.hadoop.fs.s3a.auth.IAMInstanceCredentialsProvider": ("container-role", "iam-role"),
}


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None = None

    def __repr__(self) -> str:
        return "Keys(...)"

    @classmethod
    def of(cls, access_key: str | None, secret_key: str | None, token: str | None) -> Self | None:
        return cls(access_key, secret_key, token or None) if access_key and secret_key else None


def check_endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+/?", url):
        raise ValueError("should be http://host:port or https://host:port")
    return url.rstrip("/")


def _check_host(text: str) -> str:
    check_endpoint(text if "://" in text else f"https://{text}")
    return text.rstrip("/")


def _links(providers: str) -> tuple[str, ...] | None:
    """The links of botocore's chain that stand for a list of Java providers. None is all."""
    links: list[str] = []
    for name in filter(None, map(str.strip, providers.split(","))):
        more = OTHER_PROVIDERS[name] if name in OTHER_PROVIDERS else provider_links(name)
        if more is None:
            return None
        links += more
    return tuple(links)


def _check_providers(providers: str) -> str:
    _links(providers)
    return providers


Endpoint = Annotated[str, AfterValidator(check_endpoint)]
#: It becomes part of a host's name. A store other than AWS may need its case kept.
Region = Annotated[str, matching(r"[\w-]+", "a region such as eu-west-1")]
Providers = Annotated[str, AfterValidator(_check_providers)]


class StorageSettings(Settings):
    client_region: Region | None = key(
        "iceberg.catalog.client.region",
        None,
        "The region of the bucket and of Glue. Default: AWS_REGION, else us-east-1.",
        formerly="iceberg.catalog.s3.region",
    )
    s3_endpoint: Endpoint | None = key(
        "iceberg.catalog.s3.endpoint", None, "The URL of a store other than AWS."
    )
    s3_path_style: bool | None = key(
        "iceberg.catalog.s3.path-style-access",
        None,
        "false puts the bucket in an endpoint's host name, not in the path.",
    )
    s3_access_key: str | None = key(
        "iceberg.catalog.s3.access-key-id", None, "Default: AWS's credential chain.", secret=True
    )
    s3_secret_key: str | None = key(
        "iceberg.catalog.s3.secret-access-key", None, "The access key's secret.", secret=True
    )
    s3_session_token: str | None = key(
        "iceberg.catalog.s3.session-token", None, "For temporary credentials.", secret=True
    )
    s3_deletes: bool = key("iceberg.catalog.s3.delete-enabled", True, "false deletes no file.")

    s3a_endpoint: Annotated[str, AfterValidator(_check_host)] | None = key(
        f"{S3A}endpoint", None, "A URL or a host, if iceberg.catalog.s3.endpoint is not set."
    )
    s3a_tls: bool = key(
        f"{S3A}connection.ssl.enabled", True, "Whether a host with no scheme is reached by TLS."
    )
    s3a_region: Region | None = key(f"{S3A}endpoint.region", None, "If client.region is not set.")
    s3a_path_style: bool | None = key(
        f"{S3A}path.style.access", None, "If s3.path-style-access is not set."
    )
    s3a_access_key: str | None = key(
        f"{S3A}access.key", None, "If s3.access-key-id is not set.", secret=True
    )
    s3a_secret_key: str | None = key(
        f"{S3A}secret.key", None, "That access key's secret.", secret=True
    )
    s3a_session_token: str | None = key(
        f"{S3A}session.token", None, "That access key's token.", secret=True
    )
    s3a_providers: Providers | None = key(
        f"{S3A}aws.credentials.provider", None, "If client.credentials-provider is not set."
    )

    providers: Providers | None = key(
        PROVIDER, None, "One of the AWS SDK's providers, for a client that has no keys."
    )
    provider_access_key: str | None = key(
        f"{PROVIDER}.access-key-id", None, "Used in place of AWS's credential chain.", secret=True
    )
    provider_secret_key: str | None = key(
        f"{PROVIDER}.secret-access-key", None, "That access key's secret.", secret=True
    )
    provider_token: str | None = key(
        f"{PROVIDER}.session-token", None, "That access key's token.", secret=True
    )
    role_arn: RoleArn | None = key(
        f"{ROLE}arn", None, "A role to assume with the worker's credentials, for all of AWS."
    )
    role_session_name: SessionName = key(f"{ROLE}session-name", "tailrace", "Its session's name.")
    role_external_id: ExternalId | None = key(
        f"{ROLE}external-id", None, "The id that the role asks for.", secret=True
    )
    role_seconds: int = key(f"{ROLE}timeout-sec", 3600, "A session's length.", ge=900, le=43_200)
    role_region: Region | None = key(
        f"{ROLE}region", None, "With a role, it overrides client.region."
    )

    inert: ClassVar[Mapping[str, str]] = {
        "iceberg.catalog.s3.sse.type=none": "the bucket's own encryption applies",
        "iceberg.catalog.s3.remote-signing-enabled=false": "the worker signs its own requests",
        "iceberg.catalog.io-impl": "files are written by Tailrace's S3 client",
        "iceberg.catalog.region": "Java ignores it too: the region is client.region",
        "iceberg.hadoop-conf-dir=": "no folder is named",
        f"{S3A}signing-algorithm=awss3v4signertype": "it is the default",
        **dict.fromkeys(
            (
                "iceberg.catalog.client.factory=org.apache.iceberg.aws.assumeroleawsclientfactory",
                "iceberg.catalog.client.factory=org.apache.iceberg.aws.*$defaultawsclientfactory",
            ),
            "client.assume-role.arn alone decides whether a role is assumed",
        ),
        **dict.fromkeys(
            (
                "iceberg.hadoop.fs.*impl",
                "iceberg.hadoop.fs.*impl.disable.cache",
                "iceberg.hadoop.fs.defaultFS",
                "iceberg.hadoop.hadoop.tmp.dir",
                *(
                    f"{S3A}{start}*"
                    for start in (
                        *("attempts.", "block.size", "buffer.dir", "change.detection."),
                        *("bucket.probe", "create.performance", "input.", "prefetch."),
                        *("committer.", "connection.", "directory.marker.", "experimental."),
                        *("fast.upload", "list.version", "max.total.tasks", "multiobjectdelete."),
                        *("multipart.", "paging.", "readahead.", "retry.", "socket.", "threads."),
                    )
                ),
            ),
            "it tunes Hadoop's client, and files are written by Tailrace's",
        ),
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("iceberg.catalog.s3.sse.*", f"{S3A}*encryption*"), NO_SSE),
        "iceberg.hadoop.*": "this key of Hadoop's has no counterpart here",
        "iceberg.hadoop-conf-dir": "no file of Hadoop's is read: use iceberg.hadoop.*",
        "iceberg.catalog.s3.acl": "not supported: use a bucket policy",
        "iceberg.catalog.s3.write.*": "tags and storage classes are not supported",
        "iceberg.catalog.s3.access-*": "access points and access grants are not supported",
        "iceberg.catalog.s3.remote-signing-enabled": "remote signing is not supported",
        "iceberg.catalog.http-client.proxy*": "proxies are not supported",
        f"{ROLE}tags.*": "session tags are not supported",
        **dict.fromkeys(
            ("iceberg.catalog.client.factory", f"{PROVIDER}.*"),
            "Java classes cannot run here: use keys, a role or AWS's credential chain",
        ),
    }

    @classmethod
    def _reason(cls, table: str, text: str, only: str = "") -> str | None:
        """Hadoop's keys are refused, but for those known to be harmless."""
        is_hadoop = table == "unsupported" and text.startswith("iceberg.hadoop.")
        if is_hadoop and super()._reason("inert", text):
            return None
        return super()._reason(table, text, only)

    def storage_problems(self) -> dict[str, str]:
        problems = {}
        if bool(self.s3_access_key) != bool(self.s3_secret_key):
            problems["iceberg.catalog.s3.secret-access-key"] = "goes with s3.access-key-id"
        if bool(self.s3a_access_key) != bool(self.s3a_secret_key):
            problems[f"{S3A}secret.key"] = "goes with fs.s3a.access.key"
        if bool(self.provider_access_key) != bool(self.provider_secret_key):
            problems[f"{PROVIDER}.secret-access-key"] = "goes with the provider's access-key-id"
        if self.credential_links == () and not (self.store_keys or self.provider_keys):
            name = PROVIDER if self.providers else f"{S3A}aws.credentials.provider"
            problems[name] = "needs an access key and its secret"
        return problems

    def storage_notes(self, given: list[str]) -> dict[str, str]:
        notes: dict[str, str] = {}
        if not self.role_arn:
            notes |= {name: "no role is assumed" for name in given if name.startswith(ROLE)}
        elif self.store_keys:
            name = "iceberg.catalog.s3.access-key-id" if self.s3_access_key else f"{S3A}access.key"
            notes[name] = "a role is assumed with the worker's own credentials"
        for hadoops, ours, own, other in (
            ("endpoint", "s3.endpoint", self.s3_endpoint, self._s3a_url),
            ("endpoint.region", "client.region", self.client_region, self.s3a_region),
            ("path.style.access", "s3.path-style-access", self.s3_path_style, self.s3a_path_style),
            ("access.key", "s3.access-key-id", self.s3_access_key, self.s3a_access_key),
        ):
            if None not in (own, other) and own != other:
                notes[S3A + hadoops] = f"iceberg.catalog.{ours} differs, and is used"
        return notes

    @property
    def _s3a_url(self) -> str | None:
        if self.s3a_endpoint is None or "://" in self.s3a_endpoint:
            return self.s3a_endpoint
        return f"{'https' if self.s3a_tls else 'http'}://{self.s3a_endpoint}"

    @property
    def store_endpoint(self) -> str | None:
        return (
            self.s3_endpoint
            or self._s3a_url
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
        )

    @property
    def store_keys(self) -> Keys | None:
        return Keys.of(self.s3_access_key, self.s3_secret_key, self.s3_session_token) or Keys.of(
            self.s3a_access_key, self.s3a_secret_key, self.s3a_session_token
        )

    @property
    def provider_keys(self) -> Keys | None:
        return Keys.of(self.provider_access_key, self.provider_secret_key, self.provider_token)

    @property
    def bucket_in_host(self) -> bool:
        return (self.s3a_path_style if self.s3_path_style is None else self.s3_path_style) is False

    @property
    def region(self) -> str:
        """Never blank: with no region, a client would ask AWS for one, whatever the endpoint."""
        in_host = AWS_HOST.search(self.s3a_endpoint or "")
        return (
            (self.role_arn and self.role_region)
            or self.client_region
            or self.s3a_region
            or (in_host and in_host[1])
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION")
            or "us-east-1"
        )

    @property
    def credential_links(self) -> tuple[str, ...] | None:
        providers = self.providers or self.s3a_providers
        return _links(providers) if providers else None
