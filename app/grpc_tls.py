"""The certificate of the https listener, for a gRPC port."""

import grpc

from tailrace.config.listeners import WorkerListeners
from tailrace.config.renewal import Renewing
from tailrace.config.tls import server_pem


def grpc_credentials(settings: WorkerListeners) -> grpc.ServerCredentials:
    """For `add_secure_port`. They follow renewed stores. It blocks. Raises `InvalidConfig`."""
    with settings.https_stores() as keys:
        stores = Renewing(keys, server_pem)

    def certificates() -> grpc.ServerCertificateConfiguration:
        pem = stores.current
        return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)], pem.trusted)

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:
        return certificates() if stores.renew() else None

    checks_clients = stores.current.trusted is not None
    return grpc.dynamic_ssl_server_credentials(certificates(), if_renewed, checks_clients)
