"""How to reach Kafka. aiokafka and kafka-python take the same options."""

import ssl
from typing import Any

from squadsense.errors import UserError
from squadsense.settings import Settings

RIGHTS = "docs/operations.md lists the topics' settings and the least ACLs."


def servers(settings: Settings) -> list[str]:
    return [server.strip().removeprefix("kafka://") for server in settings.kafka.split(",")]


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except ssl.SSLError as error:
        raise UserError(f"kafka_ca_file, kafka_cert_file and kafka_key_file must be PEM files: {error}") from None
    return context


def client_options(settings: Settings) -> dict[str, Any]:
    context = tls_context(settings)
    protocol = "SSL" if context else "PLAINTEXT"
    options = {"bootstrap_servers": servers(settings), "ssl_context": context, "security_protocol": protocol}
    if settings.kafka_username is None:
        return options
    return options | {
        "security_protocol": f"SASL_{protocol}",
        "sasl_mechanism": settings.kafka_sasl,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password.get_secret_value(),
    }


def unreachable(settings: Settings, error: Exception) -> UserError:
    if "AuthorizationFailed" in type(error).__name__:  # each library has classes of its own, with the same names
        return UserError(f"Kafka at {settings.kafka} denies this user a right ({type(error).__name__}). {RIGHTS}")
    return UserError(
        f"Cannot use Kafka at {settings.kafka} ({type(error).__name__}). Start a broker with `make up`, or name "
        "yours with --kafka HOST:PORT. One that needs TLS or a password takes the kafka_* settings."
    )
