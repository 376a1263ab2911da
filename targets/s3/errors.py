"""What the errors of S3 and its token service mean."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import aiohttp
from botocore import exceptions
from botocore.parsers import ResponseParserError

from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.targets.objects.patience import Busy

BUSY_STATUSES = {408, 409, 429, 500, 502, 503, 504, 507}
BUSY_CODES = {
    "BadDigest",
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
}
#: Sending the same again cannot help, but new credentials or a new upload can.
RESTART_CODES = {"ExpiredToken", "InvalidPart", "NoSuchUpload", "TokenRefreshRequired"}
KEY_ADVICE = {
    "InvalidAccessKeyId": "check aws.access.key.id",
    "InvalidClientTokenId": "check aws.access.key.id, or the worker's AWS credentials",
    "SignatureDoesNotMatch": "check aws.secret.access.key",
}


def code_of(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code") or status_of(error))


def status_of(error: exceptions.ClientError) -> int | None:
    status: int | None = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status


def _kind(error: exceptions.ClientError) -> type[TailraceError]:
    code, status = code_of(error), status_of(error)
    # S3 drops an upload whose completion has met a rival write.
    if code in RESTART_CODES or (status, error.operation_name) == (409, "CompleteMultipartUpload"):
        return Transient
    return Busy if status in BUSY_STATUSES or code in BUSY_CODES else Fatal


@contextmanager
def explained(action: str, advice: Mapping[str, str]) -> Iterator[None]:
    """Turn the client's errors into `Busy`, `Transient` or `Fatal`. `advice` is by error code."""
    try:
        yield
    except exceptions.ClientError as error:
        code, message = code_of(error), error.response.get("Error", {}).get("Message")
        hint = advice.get(code) or KEY_ADVICE.get(code)
        cause = code + (f" ({message})" if message else "") + (f"; {hint}" if hint else "")
        raise _kind(error)(f"{action} failed: {cause}") from None
    except TimeoutError:
        raise Busy(f"{action} got no answer in time") from None
    except exceptions.ProxyConnectionError:
        # Its text holds the proxy's URL, and does not always mask the password.
        raise Busy(f"{action} failed: the proxy cannot be reached, or refuses") from None
    except exceptions.ParamValidationError as error:
        raise Fatal(f"{action} failed: {error}") from None
    except (exceptions.BotoCoreError, ResponseParserError, aiohttp.ClientError) as error:
        raise Busy(f"{action} failed: {error}") from None
