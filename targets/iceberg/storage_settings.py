"""The keys of the store and of AWS credentials, in Iceberg's spelling and in Hadoop's."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import AfterValidator

from tailrace.config.keys import Settings, key
from tailrace.targets.s3.connection import ExternalId, RoleArn, SessionName, provider_links

S3_SCHEMES = ("s3", "s3a", "s3n")
S3A = "iceberg.hadoop.fs.s3a."
ROLE = "iceberg.catalog.client.assume-role."
NO_SSE = "not supported: set the bucket's default encryption"
#: Hadoop's own providers, as links of botocore's chain. The first two read the config's keys.
HADOOP_PROVIDERS: Mapping[str, tuple[str, ...]] = {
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
        more = HADOOP_PROVIDERS[name] if name in HADOOP_PROVIDERS else provider_links(name)
        if more is None:
            return None
        links += more
    return tuple(links)


def _check_providers(providers: str) -> str:
    _links(providers)
    return providers


Endpoint = Annotated[str, AfterValidator(check_endpoint)]
Providers = Annotated[str, AfterValidator(_check_providers)]


class StorageSettings(Settings):
    client_region: str | None = key(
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

    s3a_endpoint: Annotated[str, AfterValidator(_check_host)] | None = key(
        f"{S3A}endpoint", None, "A URL or a host, if iceberg.catalog.s3.endpoint is not set."
    )
    s3a_tls: bool = key(
        f"{S3A}connection.ssl.enabled", True, "Whether a host with no scheme is reached by TLS."
    )
    s3a_region: str | None = key(f"{S3A}endpoint.region", None, "If client.region is not set.")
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
        "iceberg.catalog.client.credentials-provider",
        None,
        "One of the AWS SDK's providers, for a client that has no keys.",
    )
    role_arn: RoleArn | None = key(
        f"{ROLE}arn", None, "A role to assume with the worker's credentials, for all of AWS."
    )
    role_session_name: SessionName = key(f"{ROLE}session-name", "tailrace", "Its session's name.")
    role_external_id: ExternalId | None = key(
        f"{ROLE}external-id", None, "The id that the role asks for.", secret=True
    )
    role_seconds: int = key(f"{ROLE}timeout-sec", 3600, "A session's length.", ge=900, le=43_200)
    role_region: str | None = key(f"{ROLE}region", None, "With a role, it overrides client.region.")

    inert: ClassVar[Mapping[str, str]] = {
        "iceberg.catalog.s3.sse.type=none": "the bucket's own encryption applies",
        "iceberg.catalog.s3.remote-signing-enabled=false": "the worker signs its own requests",
        "iceberg.catalog.io-impl": "files are written by Tailrace's S3 client",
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
                *(
                    f"{S3A}{start}*"
                    for start in (
                        *("attempts.", "block.size", "buffer.dir", "change.detection."),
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
            ("iceberg.catalog.client.factory", "iceberg.catalog.client.credentials-provider.*"),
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
        if self.credential_links == () and not self.store_keys:
            problems[f"{S3A}aws.credentials.provider"] = "needs fs.s3a.access.key and secret.key"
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
    def bucket_in_host(self) -> bool:
        return (self.s3a_path_style if self.s3_path_style is None else self.s3_path_style) is False

    @property
    def region(self) -> str:
        """Never blank: with no region, a client would ask AWS for one, whatever the endpoint."""
        return (
            (self.role_arn and self.role_region)
            or self.client_region
            or self.s3a_region
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION")
            or "us-east-1"
        )

    @property
    def credential_links(self) -> tuple[str, ...] | None:
        providers = self.providers or self.s3a_providers
        return _links(providers) if providers else None
