"""How to reach a bucket and write to it, whichever sink's keys say so."""

import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from botocore.utils import is_valid_endpoint_url, is_valid_ipv6_endpoint_url
from pydantic import AfterValidator, BeforeValidator, model_validator

from tailrace.config.keys import key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.patience import Backoff
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.sweep import SWEEP_KEY

MIN_PART_SIZE = 5 << 20
JAVA_PACKAGES = ("com.amazonaws.auth.", "software.amazon.awssdk.auth.credentials.")
#: The links of botocore's chain that do the work of each Java provider. None stands for all.
PROVIDERS: Mapping[str, tuple[str, ...] | None] = {
    "defaultawscredentialsproviderchain": None,
    "defaultcredentialsprovider": None,
    "environmentvariablecredentialsprovider": ("env",),
    "profilecredentialsprovider": (
        "assume-role",
        "sso",
        "shared-credentials-file",
        "custom-process",
        "config-file",
    ),
    "webidentitytokencredentialsprovider": ("assume-role-with-web-identity",),
    "webidentitytokenfilecredentialsprovider": ("assume-role-with-web-identity",),
    "containercredentialsprovider": ("container-role",),
    "ec2containercredentialsproviderwrapper": ("container-role", "iam-role"),
    "instanceprofilecredentialsprovider": ("iam-role",),
}


def provider_links(java_class: str | None) -> tuple[str, ...] | None:
    if java_class is None:
        return None
    name = java_class.lower().rpartition(".")[2]
    if name not in PROVIDERS or not java_class.lower().startswith(JAVA_PACKAGES):
        raise ValueError(
            "Java providers cannot run here, and this one has no counterpart: "
            "remove the key to use the worker's default AWS credentials"
        )
    return PROVIDERS[name]


def check_provider(java_class: str) -> str:
    provider_links(java_class)
    return java_class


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


def matching(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"should be {wanted}")
        return text

    return AfterValidator(check)


Bucket = Annotated[
    str, matching(r"[\w.-]{3,255}", "a bucket's name alone, with no s3:// and no path")
]
Region = Annotated[str, AfterValidator(_check_region)]
Endpoint = Annotated[str, AfterValidator(_check_endpoint)]
Encryption = Annotated[
    Literal["AES256", "aws:kms", "aws:kms:dsse"],
    BeforeValidator(lambda name: "AES256" if name.upper() == "AES256" else name.lower()),
]
RoleArn = Annotated[
    str, matching(r"arn:[!-~]{16,2044}", "an ARN such as arn:aws:iam::123456789012:role/archive")
]
SessionName = Annotated[str, matching(r"[\w+=,.@-]{2,64}", "2 to 64 letters, digits and _+=,.@-")]
ExternalId = Annotated[
    str, matching(r"[\w+=,.@:/-]{2,1224}", "2 to 1224 letters, digits and _+=,.@:/-")
]


@dataclass(frozen=True)
class Role:
    arn: str
    session_name: str
    external_id: str | None = field(repr=False)
    region: str
    endpoint: str | None = None
    seconds: int = 3600


@dataclass(frozen=True)
class Connection:
    bucket: str
    region: str
    endpoint: str | None
    #: The config keys of the bucket and the region, for messages.
    bucket_key: str
    region_key: str
    backoff: Backoff
    sweeps: bool
    #: Who asks: the key pair and its session token, or else what these links of the chain find.
    key_pair: tuple[str, str] | tuple[str, str, str | None] | None = field(repr=False)
    links: tuple[str, ...] | None
    role: Role | None
    part_size: int = MIN_PART_SIZE
    #: Request parameters for each new object.
    creation: Mapping[str, Any] = field(default_factory=dict)
    #: The key of SSE-C, which goes with every request for an object's contents.
    customer_key: bytes | None = field(default=None, repr=False)
    path_style: bool = True
    accelerated: bool = False
    proxy: str | None = field(default=None, repr=False)

    def open(self) -> AbstractAsyncContextManager[Store]:
        from tailrace.targets.s3.store import open_store

        return open_store(self)


class SharedKeys(ArchiveSettings):
    """The keys that are the same in Aiven's sink and Confluent's."""

    access_key_id: Annotated[str, matching("[!-~]+", "printable, with no spaces")] | None = key(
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
    sweeps: bool = key(SWEEP_KEY, True, "Whether to discard the parts that a killed worker left.")

    @model_validator(mode="after")
    def _check_key_pair(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            missing = "aws.secret.access.key" if self.access_key_id else "aws.access.key.id"
            raise InvalidConfig({missing: "is required with the other half of the key pair"})
        return self

    @property
    def key_pair(self) -> tuple[str, str] | None:
        if self.access_key_id and self.secret_access_key:
            return self.access_key_id, self.secret_access_key
        return None
