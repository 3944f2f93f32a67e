"""TLS, SASL and the least ACLs on a real Kafka, and TLS and a password to a real Redis."""

import subprocess
from contextlib import closing
from dataclasses import astuple

import httpx
import pytest
from confluent_kafka.admin import AdminClient, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from deploy.local.deployment import until, variables
from deploy.local.services import Kafka, Redis, free_port
from squadsense.cli.status import diagnose
from squadsense.errors import UserError
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import scan
from squadsense.runtime.producer import kafka_sender
from squadsense.runtime.topics import Topics
from squadsense.settings import load_settings
from tests.game import as_lines, march, result, squadsense

PASSWORD = "correct-horse-battery"
TOPICS = Topics.under("squadsense")
SCRAM = {"SCRAM-SHA-256": ScramMechanism.SCRAM_SHA_256, "SCRAM-SHA-512": ScramMechanism.SCRAM_SHA_512}
GROUPS = ("squadsense.styles", "squadsense.formations")

# As docs/operations.md lists them.
RIGHTS = {
    "game": [
        *(("TOPIC", topic, "WRITE") for topic in astuple(TOPICS)),
        *(("TOPIC", topic, "READ") for topic in (TOPICS.matches, TOPICS.ticks)),
        *(("GROUP", group, "READ") for group in GROUPS),
    ],
    "watcher": [
        *(("TOPIC", topic, "DESCRIBE") for topic in astuple(TOPICS)),
        *(("GROUP", group, "DESCRIBE") for group in GROUPS),
    ],
}


@pytest.fixture(scope="module")
def inside():
    """The address of the broker's own listener, where all is allowed."""
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def mutual():
    """The address of a listener that wants a client's certificate, and no password."""
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, program, inside, mutual):
    """The settings of a Kafka and a Redis that speak only TLS and want a password."""
    program("java")
    folder = tmp_path_factory.mktemp("guarded")
    key, cert, both = folder / "key.pem", folder / "cert.pem", folder / "both.pem"
    name = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *name]
    subprocess.run(request, check=True, capture_output=True)
    both.write_text(key.read_text() + cert.read_text())

    kafka_port, redis_port = free_port(), free_port()
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in RIGHTS)
    login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    scram_login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    broker = Kafka(
        folder,
        kafka_port,
        {
            "listeners": f"SASL_SSL://127.0.0.1:{kafka_port},PLAINTEXT://{inside},SSL://{mutual}",
            "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
            **{f"listener.name.sasl_ssl.{name.lower()}.sasl.jaas.config": scram_login for name in SCRAM},
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": cert,
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": both,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:CN=localhost",
            "auto.create.topics.enable": "true",  # Kafka's default
        },
    )
    tls = ["--tls-port", redis_port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
    store = Redis(folder, redis_port, [*map(str, tls), "--port", "0", "--requirepass", PASSWORD])
    try:
        for server in (store, broker):
            server.start()
            server.wait()
        set_up_by_hand(inside)
        yield {
            "kafka": broker.address,
            "kafka_ca_file": cert,
            "kafka_username": "game",
            "kafka_password": PASSWORD,
            "redis": f"rediss://:{PASSWORD}@127.0.0.1:{redis_port}?ssl_ca_certs={cert}",
            "log_level": "debug",
        }
    finally:
        broker.stop(grace_s=0)
        store.stop(grace_s=0)


def set_up_by_hand(address):
    with closing(KafkaAdminClient(bootstrap_servers=address)) as operator:
        acls = [
            ACL(
                f"User:{user}",
                "*",
                ACLOperation[operation],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind], name),
            )
            for user, rights in RIGHTS.items()
            for kind, name, operation in rights
        ]
        assert not operator.create_acls(acls)["failed"]
        options = {"num_partitions": 2, "configs": {"message.timestamp.type": "LogAppendTime"}}
        operator.create_topics(dict.fromkeys(astuple(TOPICS), options), wait_for_metadata=True)
    operator = AdminClient({"bootstrap.servers": address})
    for mechanism in SCRAM.values():
        password = UserScramCredentialUpsertion("game", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
        operator.alter_user_scram_credentials([password])["game"].result()


def test_the_least_rights_are_enough_and_no_secret_is_logged(guarded, embedded):
    process = embedded("serve", **variables(guarded))
    assert squadsense("send", "-", input=as_lines([result(player_id="p1")]), env=variables(guarded)).returncode == 0
    httpx.post(f"{process.url}/v1/events", json=[result(player_id="p2"), *march("wedge"), {"score": "lots"}])

    def heard():
        events = httpx.get(f"{process.url}/v1/matches/m1/events").json()["events"]
        return {event.get("player_id") or event["label"] for event in events}

    until(lambda: heard() >= {"p1", "p2", "wedge"})

    def all_is_well():
        findings = diagnose(load_settings(**guarded | {"kafka_username": "watcher"})).findings
        committed = "0 records wait for styles; 0 records wait for formations" in [f.text for f in findings]
        return committed and all(finding.ok for finding in findings) and findings

    (warning,) = (finding.text for finding in until(all_is_well) if finding.warning)
    assert "DescribeConfigs" in warning
    process.stop()
    assert '"stopped"' in process.log.read_text()
    assert PASSWORD not in process.log.read_text()


@pytest.mark.parametrize("way", [*SCRAM, "certificate and key", "certificate with its key", "system's authorities"])
def test_every_way_of_logging_in_works_in_both_clients(guarded, mutual, way, monkeypatch):
    cert = guarded["kafka_ca_file"]
    by_certificate = {"kafka": mutual, "kafka_username": None}
    changes = {
        "certificate and key": {**by_certificate, "kafka_cert_file": cert, "kafka_key_file": cert.with_stem("key")},
        "certificate with its key": {**by_certificate, "kafka_cert_file": cert.with_stem("both")},
        "system's authorities": {"kafka_ca_file": None, "kafka_tls": True},
    }.get(way, {"kafka_sasl": way})
    if "kafka_tls" in changes:
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    settings, message = load_settings(**guarded | changes), TOPICS.erasure(way)
    with kafka_sender(settings) as send, administer(settings) as admin:
        send([message])
        assert message.value in [record.value for record in scan(settings, message.topic, admin.offsets(message.topic))]


def test_a_broker_that_is_not_trusted_is_refused(guarded):
    settings = load_settings(**guarded | {"kafka_ca_file": None, "kafka_tls": True})
    with pytest.raises(UserError, match=r"Cannot use Kafka.*Ssl"), administer(settings):
        pass


def test_a_missing_right_is_named(guarded):
    with pytest.raises(UserError, match="Grant it Create"), kafka_sender(load_settings(**guarded, prefix="other")):
        pass
    watcher = load_settings(**guarded | {"kafka_username": "watcher"})
    with pytest.raises(UserError, match=r"AuthorizationFailed.*ACLs"), kafka_sender(watcher) as send:
        send([TOPICS.erasure("p1")])


def test_the_broker_is_not_led_to_make_a_missing_topic_with_its_own_defaults(guarded, inside):
    settings = load_settings(kafka=inside, prefix="fresh", partitions=2)
    with kafka_sender(settings), administer(settings) as admin:
        assert len(admin.offsets("fresh.ticks")) == 2
        assert admin.configs("fresh.ticks")["message.timestamp.type"] == "LogAppendTime"


def test_a_wrong_password_is_named_and_not_shown(guarded):
    wrong = guarded | {"kafka_password": "guessed-wrong", "redis": guarded["redis"].replace(PASSWORD, "guessed-wrong")}
    done = squadsense("status", "--json", env=variables(wrong))
    assert (done.returncode, b"Cannot use Kafka" in done.stdout, b"Cannot use Redis" in done.stdout) == (1, True, True)
    assert b"guessed-wrong" not in done.stdout + done.stderr
