"""JDBC URLs and properties, as SQLAlchemy URLs. No error here quotes a value."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from sqlalchemy import URL

TIMEOUT_SECONDS = 10
#: The PostgreSQL JDBC driver's properties that libpq has too.
LIBPQ_NAMES = {
    "ApplicationName": "application_name",
    "connectTimeout": "connect_timeout",
    "options": "options",
    "sslmode": "sslmode",
    "sslcert": "sslcert",
    "sslkey": "sslkey",
    "sslpassword": "sslpassword",
    "sslrootcert": "sslrootcert",
}
JDBC_TUNING = {
    "loginTimeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "socketTimeout",
    "targetServerType",  # It chooses among hosts, and there is one.
    "tcpKeepAlive",
}
POSTGRES_PROPERTIES = {"user", "password", "ssl", "currentSchema", *LIBPQ_NAMES, *JDBC_TUNING}


def database_url(uri: str, properties: Mapping[str, str]) -> URL:
    """Raises `ValueError` for a URL that cannot be honoured."""
    if uri.lower().startswith("jdbc:sqlite:"):
        return _sqlite(uri[len("jdbc:sqlite:") :])
    if uri.lower().startswith("jdbc:postgresql:"):
        return _postgres(uri[len("jdbc:") :], properties)
    raise ValueError("should start with jdbc:sqlite: or jdbc:postgresql:")


def _sqlite(location: str) -> URL:
    path, _, options = location.partition("?")
    if path.startswith("file:"):
        path = unquote(urlsplit(path).path)
    if not path or path.startswith(":") or "mode=memory" in options:
        raise ValueError("should name a file: a catalog in memory would lose its tables")
    return URL.create("sqlite", database=path, query={"timeout": str(TIMEOUT_SECONDS)})


def _postgres(uri: str, properties: Mapping[str, str]) -> URL:
    try:
        parts = urlsplit(uri)
        port = parts.port
    except ValueError:
        raise ValueError("should be jdbc:postgresql://host:port/database, with one host") from None
    if parts.username is not None:
        raise ValueError("give the user and password as jdbc.user and jdbc.password")
    given = {**properties, **dict(parse_qsl(parts.query))}
    if given.keys() - POSTGRES_PROPERTIES:
        raise ValueError(f"takes only the parameters {', '.join(sorted(POSTGRES_PROPERTIES))}")
    query = {
        "application_name": "tailrace",
        "connect_timeout": str(TIMEOUT_SECONDS),
        "keepalives_idle": str(TIMEOUT_SECONDS),
        "tcp_user_timeout": str(3000 * TIMEOUT_SECONDS),
    }
    if given.get("ssl", "false").lower() != "false" or "ssl" in parts.query.split("&"):
        query["sslmode"] = "verify-full"
    query |= {LIBPQ_NAMES[name]: value for name, value in given.items() if name in LIBPQ_NAMES}
    if schema := given.get("currentSchema"):
        escaped = schema.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -c search_path={escaped}"
    return URL.create(
        "postgresql+psycopg",
        username=given.get("user"),
        password=given.get("password"),
        host=parts.hostname or "localhost",
        port=port,
        database=unquote(parts.path.removeprefix("/")) or None,
        query=query,
    )
