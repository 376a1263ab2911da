"""A broker with every kind of listener and with ACLs, and a stand-in token endpoint."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from confluent_kafka import admin as rd

from tailrace.testing.sandbox import Kafka
from tailrace.testing.sandbox.server import HOST, free_port
from tests.support.certificates import issue
from tests.support.kafka import TIMEOUT, admin
from tests.support.waiting import eventually

PASSWORD = "open-sesame"
SESSION_SECONDS = 2
MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "OAUTHBEARER": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
}
LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}


def jaas(mechanism, **options):
    pairs = " ".join(f'{name}="{value}"' for name, value in options.items())
    return f"{MODULES[mechanism]} required {pairs};"


class SecuredKafka(Kafka):
    """`root`, and whoever has no name, may do anything. Sessions over SASLTLS are short."""

    def __init__(self):
        super().__init__()
        self.authority = issue("authority")
        self.addresses = {name: f"{HOST}:{free_port()}" for name in LISTENERS}
        self.trust = {"ssl.truststore.certificates": self.authority.certificate_pem}
        listeners = "".join(f",{name}://{address}" for name, address in self.addresses.items())
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **LISTENERS}
        self._settings["listeners"] += listeners
        self._settings["advertised.listeners"] += listeners
        self._settings |= {
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "ssl.truststore.type": "PEM",
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MODULES),
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
            "message.max.bytes": 8 << 20,
            **self.trust,
            **issue("broker", self.authority).as_keys(),
        }
        options = {"PLAIN": {"user_root": PASSWORD}, "OAUTHBEARER": self._claim("broker")}
        for mechanism in MODULES:
            entry = jaas(mechanism, **options.get(mechanism, {}))
            for listener in ("sasl", "sasltls"):
                prefix = f"listener.name.{listener}.{mechanism.lower()}."
                self._settings[f"{prefix}sasl.jaas.config"] = entry
            self._settings[f"{prefix}connections.max.reauth.ms"] = SESSION_SECONDS * 1000

    def keys(self, way, user="root", prefix=""):
        """Java client keys. `way` is TLS, MTLS, SASL, or a mechanism, which goes over TLS."""
        listener = way if way in LISTENERS else "SASLTLS"
        keys = {
            "bootstrap.servers": self.addresses[listener],
            "security.protocol": LISTENERS[listener],
            **self.trust,
        }
        if way == "MTLS":
            keys |= issue(user, self.authority).as_keys()
        elif way != "TLS":
            mechanism = "PLAIN" if way == "SASL" else way
            options = {"username": user, "password": PASSWORD}
            entry = jaas(mechanism, **(self._claim(user) if way == "OAUTHBEARER" else options))
            keys |= {"sasl.mechanism": mechanism, "sasl.jaas.config": entry}
        return {prefix + name: value for name, value in keys.items()}

    def add_scram_user(self, user):
        client = admin(self.bootstrap)
        for mechanism in (rd.ScramMechanism.SCRAM_SHA_256, rd.ScramMechanism.SCRAM_SHA_512):
            info = rd.ScramCredentialInfo(mechanism, 4096)
            change = rd.UserScramCredentialUpsertion(user, info, PASSWORD.encode())
            client.alter_user_scram_credentials([change])[user].result(TIMEOUT)

        def is_known():
            answer = client.describe_user_scram_credentials([user])[user]
            return not answer.exception() and len(answer.result().scram_credential_infos) == 2

        eventually(is_known)

    def allow(self, user, *rights):
        """Each right reads as `topic orders Read Write`. A name that ends in * is a prefix."""
        bindings = [
            rd.AclBinding(
                kind.upper(),
                name.removesuffix("*"),
                "PREFIXED" if name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                operation.upper().replace("CONFIGS", "_CONFIGS"),
                "ALLOW",
            )
            for kind, name, *operations in map(str.split, rights)
            for operation in operations
        ]
        client = admin(self.bootstrap)
        for outcome in client.create_acls(bindings).values():
            outcome.result(TIMEOUT)
        theirs = rd.AclBindingFilter("ANY", None, "ANY", f"User:{user}", None, "ANY", "ANY")
        eventually(lambda: set(bindings) <= set(client.describe_acls(theirs).result(TIMEOUT)))

    @staticmethod
    def _claim(user):
        return {"unsecuredLoginStringClaim_sub": user}


class TokenEndpoint(ThreadingHTTPServer):
    """Grants unsigned JWTs, which the broker's default validator takes, for client credentials."""

    def __init__(self, lifetime=3600, tls=None):
        super().__init__((HOST, 0), _Grant)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{HOST}:{self.server_port}/token"
        self.lifetime = lifetime
        self.is_down = False
        self.granted = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def keys(self, user="root", secret=PASSWORD, **options):
        return {
            "sasl.oauthbearer.token.endpoint.url": self.url,
            "sasl.jaas.config": jaas("OAUTHBEARER", clientId=user, clientSecret=secret, **options),
            "sasl.login.callback.handler.class": "org.apache.kafka.common.security.oauthbearer"
            ".OAuthBearerLoginCallbackHandler",
        }


def unsigned_token(user, lifetime):
    claims = {"sub": user, "iat": time.time(), "exp": time.time() + lifetime}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class _Grant(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        user, secret = base64.b64decode(self.headers["Authorization"][6:]).decode().split(":", 1)
        status, answer = (503, {}) if self.server.is_down else (401, {"error": "invalid_client"})
        if status == 401 and secret == PASSWORD and form["grant_type"] == ["client_credentials"]:
            self.server.granted.append(form)
            status, answer = 200, {"access_token": unsigned_token(user, self.server.lifetime)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
