"""A broker with TLS, SASL and the authorizer, where each user has exactly the ACLs of topology/."""

import asyncio
import json
import signal
import subprocess
from contextlib import asynccontextmanager, closing
from pathlib import Path
from unittest.mock import patch

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.protocol.admin import CreateAclsRequest_v1, DescribeAclsRequest_v1

from tekhen.config.settings import load_settings
from tekhen.formats.envelopes import encode
from tekhen.formats.events import ErasureBegun
from tekhen.log.kafka import erasing, topics, topology
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.log import open_kafka
from tekhen.protocol.errors import NotAllowed, StorageError, Unavailable
from tests.cli.harness import Account
from tests.harness.app import App
from tests.harness.broker import admin_client
from tests.harness.broker_kafka import ApacheKafka
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.ports import free_port
from tests.harness.token_server import CLIENT_SECRET, TokenServer, unsigned_token
from tests.harness.tools import need_tool
from tests.harness.waiting import PATIENCE_S, eventually

PASSWORD = "pass-of-the-tests"
USERS = {role: [role] for role in topology.roles()} | {"deployer": ["worker", "deployer"], "stranger": []}
USERS["earlier"] = ["processor"]  # with the ACLs of a release that took no snapshots
USERS["node"] = []  # a super user, for an app of its own: the tests of `shop` remove its snapshots

# Kafka's numbers for them.
RESOURCES = {"topic": 2, "group": 3}
PATTERNS = {"literal": 3, "prefixed": 4}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Delete": 6, "Alter": 7, "Describe": 8}
OPERATIONS |= {"DescribeConfigs": 10, "AlterConfigs": 11}
ANY, ALLOW = 1, 3

APP = App()
DOUBLE = APP.activity("test:secure/maths.double", "export default (n) => 2 * n;", {"n": "u32"}, "result<u32>")
QUADRUPLE = APP.workflow(
    "test:secure/flow.quadruple",
    """
    import { double } from "test:secure/maths";
    export default (n) => double(double(n));
    """,
    {"n": "u32"},
    "result<u32>",
)


class Prepared:
    """A request at a fixed version, in the form that aiokafka sends."""

    def __init__(self, request):
        self.prepare = lambda _versions: request


class Secured:
    def __init__(self, folder):
        self.address = f"127.0.0.1:{free_port()}"
        self.ca_file = folder / "broker.pem"
        keystore = folder / "broker.p12"
        keytool = [Path(need_tool("java")).resolve().with_name("keytool"), "-keystore", keystore]
        for arguments in (
            ["-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"],
            ["-exportcert", "-rfc", "-file", self.ca_file],
        ):
            subprocess.run([*keytool, "-storepass", PASSWORD, *arguments], check=True, capture_output=True)
        users = [f"--add-scram=SCRAM-SHA-512=[name={user},password={PASSWORD}]" for user in USERS]
        # Its plain listener is the administrator's.
        self.broker = ApacheKafka(folder, format_options=users)
        self.broker.properties |= {
            "listeners": f"{self.broker.properties['listeners']},SASL_SSL://{self.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
                ' unsecuredLoginStringClaim_sub="broker";'
            ),
            # With this, a connection ends when its token expires.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": keystore,
            "ssl.keystore.password": PASSWORD,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:node",
        }

    async def grant(self):
        acls = {
            (
                RESOURCES[grant.resource],
                grant.name,
                PATTERNS[grant.pattern],
                f"User:{user}",
                "*",
                OPERATIONS[name],
                ALLOW,
            )
            for user, roles in USERS.items()
            for role in roles
            for grant in topology.grants("shop", role)
            for name in grant.operations
            if user != "earlier" or (grant.name != "shop.snapshots" and name != "Delete")
        }
        everything = Prepared(DescribeAclsRequest_v1(ANY, None, ANY, None, None, ANY, ANY))
        async with admin_client(self.broker.address) as admin:
            await admin._send_request(Prepared(CreateAclsRequest_v1(list(acls))))
            async with asyncio.timeout(PATIENCE_S):
                known = 0
                while known < len(acls):
                    known = sum(len(each[-1]) for each in (await admin._send_request(everything)).resources)

    def env(self, user, **keys):
        """The keys are those of `[kafka]`. One set to None is left out."""
        keys = {
            "partitions": "2",
            "tls__ca_file": str(self.ca_file),
            "sasl__mechanism": "SCRAM-SHA-512",
            "sasl__username": user,
            "sasl__password": PASSWORD,
        } | keys
        env = {f"OBELISK__KAFKA__{key.upper()}": value for key, value in keys.items() if value is not None}
        return {"TEKHEN_KAFKA": self.address, "OBELISK_APP_NAME": "shop", **env}

    def options(self, user):
        return Connection(load_settings(None, self.env(user))).options()


@pytest.fixture(scope="module")
def secured(tmp_path_factory, broker_programs):
    need_tool("mvn")
    folder = tmp_path_factory.mktemp("secured")
    secured = Secured(folder)
    with secured.broker, closing(Account(folder)) as account:
        secured.broker.start()
        asyncio.run(secured.grant())
        account.run("topics", "apply", env=secured.env("operator"))
        yield secured


async def test_each_role_does_its_work_with_just_its_acls(secured, tmp_path):
    with Cluster(tmp_path, secured.address) as cluster:
        gateway, processor, worker, deployer = [
            cluster.node(USERS[user][0], secured.env(user))
            for user in ("gateway", "processor", "worker", "deployer")
        ]
        for node in (gateway, processor, worker):
            node.launch()
        deployer.launch("-d", APP.write(tmp_path / "app"))
        for node in cluster.nodes:
            node.wait_until_ready()
        deployer.stop()
        assert Engine(gateway.url).run(QUADRUPLE, 3) == {"ok": 12}
        # The processor began the inbox, but may not say so itself.
        async with (
            AIOKafkaConsumer(
                "shop.control", **secured.options("worker"), auto_offset_reset="earliest"
            ) as control,
            asyncio.timeout(PATIENCE_S),
        ):
            begun = {}
            while len(begun) < 2:
                begun |= json.loads((await control.getone()).value).get("first_record_ms", {})

        async with AIOKafkaProducer(**secured.options("producer"), enable_idempotence=True) as producer:
            submission = {"ffqn": QUADRUPLE, "params": [5], "idempotency_key": "from-outside"}
            await producer.send_and_wait("shop.submissions", json.dumps(submission).encode())
            await producer.send_and_wait("shop.fulfilments", b"not JSON")
        assert (await first_record(secured, "results", b"from-outside"))["result"] == {"ok": 20}
        assert (await first_record(secured, "history", DOUBLE.encode()))["execution_id"]
        assert (await first_record(secured, "dead-letters", b""))["topic"] == "shop.fulfilments"

        compacted = Engine(gateway.url).request("POST", "/v1/admin/compact")
        assert compacted.json == {"partitions": 2, "warning": None}

        async with admin_client(secured.broker.address) as admin:
            await admin.delete_topics(["shop.activities"])
        assert Engine(gateway.url).run(QUADRUPLE, 4) == {"ok": 16}
    assert [node.output for node in cluster.nodes if PASSWORD in node.output] == []


@asynccontextmanager
async def snapshots_of(secured, user):
    async with open_kafka(load_settings(None, secured.env(user))) as log:
        serving = asyncio.create_task(log.ends.serve())
        try:
            yield log.snapshots(0)
        finally:
            serving.cancel()
            await asyncio.wait([serving])


async def test_a_processor_may_take_snapshots_and_trim_and_is_told_what_it_lacks_otherwise(secured, caplog):
    async with snapshots_of(secured, "processor") as storage:
        await storage.prepare()
        position = await storage.append(b"C")
        assert await storage.read(position) == b"C"
        await storage.remove_below(position + 1)
        assert await storage.read(position) is None
        await storage.trim_inbox(0)
    assert "not trimmed" not in caplog.text
    async with snapshots_of(secured, "earlier") as storage:
        assert (
            "not trimmed, since this Kafka user lacks the ACL Describe on the topic shop.snap" in caplog.text
        )
        with pytest.raises(NotAllowed, match=r"Describe on the topic shop\.snapshots"):
            await storage.prepare()
        with pytest.raises(NotAllowed, match=r"Delete on the topic shop\.inbox"):
            await storage.trim_inbox(0)


async def test_segments_stay_open_without_the_acl_to_alter_them(secured):
    """A worker may write the inbox, and has no other right that this takes."""
    connection = Connection(load_settings(None, secured.env("worker")))
    with patch.object(erasing, "_TOPICS", ("inbox",)):
        left_open = await erasing.KafkaEraser(connection, 1 << 20).close_segments(encode(ErasureBegun(0)))
    assert left_open.close_within_ms == 6 * 3_600_000
    assert "lacks the ACL AlterConfigs on the topic shop.inbox" in left_open.reason


async def first_record(secured, topic, containing, app="shop", user="consumer"):
    group = {"group_id": f"{app}.consumers.{topic}", "auto_offset_reset": "earliest"}
    consumer = AIOKafkaConsumer(f"{app}.{topic}", **secured.options(user), **group)
    async with consumer, asyncio.timeout(PATIENCE_S):
        async for record in consumer:
            if containing in record.value:
                return json.loads(record.value)


@pytest.mark.parametrize(
    ("user", "topic"),
    [
        ("producer", "inbox"),
        ("producer", "control"),
        ("consumer", "results"),
        ("gateway", "inbox"),
        ("worker", "control"),
        ("processor", "control"),
    ],
)
async def test_a_user_cannot_write_outside_its_role(secured, user, topic):
    async with AIOKafkaProducer(**secured.options(user)) as producer:
        with pytest.raises(TopicAuthorizationFailedError):
            await producer.send_and_wait(f"shop.{topic}", b"{}")


NO_SASL = {"sasl__mechanism": None, "sasl__username": None, "sasl__password": None}


@pytest.mark.parametrize(
    ("user", "keys", "error", "expected"),
    [
        ("worker", {"sasl__password": "wrong"}, StorageError, "refused the credentials of worker"),
        ("nobody", {}, StorageError, "refused the credentials of nobody"),
        ("worker", {"sasl__mechanism": "PLAIN"}, StorageError, "does not offer PLAIN"),
        ("worker", {"tls__ca_file": None, "tls__enabled": "true"}, StorageError, "is not trusted"),
        (
            "worker",
            {"tls__ca_file": "absent.pem"},
            StorageError,
            "cannot use absent.pem as kafka.tls.ca_file",
        ),
        ("worker", {"tls__cert_file": __file__}, StorageError, "must be PEM and not encrypted"),
        ("worker", {"brokers": "localhost:PORT"}, StorageError, "is not trusted .Hostname mismatch"),
        ("stranger", {}, StorageError, "lacks the ACL Describe on the topic shop"),
        ("worker", {"tls__enabled": "false"}, Unavailable, "check that kafka.tls and kafka.sasl fit"),
        ("worker", NO_SASL, Unavailable, "check that kafka.tls and kafka.sasl fit"),
    ],
)
async def test_a_refused_connection_is_explained(secured, user, keys, error, expected):
    env = secured.env(user, **keys)
    if brokers := env.pop("OBELISK__KAFKA__BROKERS", None):
        env["TEKHEN_KAFKA"] = brokers.replace("PORT", secured.address.rpartition(":")[2])
    settings = load_settings(None, env)
    with pytest.raises(error, match=expected):
        await topics.ensure(Connection(settings), settings)


def test_a_node_with_a_wrong_password_says_so_without_showing_it(secured, tmp_path):
    with Cluster(tmp_path, secured.address) as cluster:
        env = secured.env("worker", sasl__password="a-wrong-password") | {
            "OBELISK__LOG__CONSOLE__LEVEL": "trace"
        }
        output = cluster.node("worker", env).refused_start()
    assert "refused the credentials of worker" in output
    assert "a-wrong-password" not in output


def from_endpoint(server, secret=CLIENT_SECRET):
    return {"sasl__mechanism": "OAUTHBEARER", "sasl__token_url": server.url, "sasl__password": secret}


@pytest.mark.slow
async def test_a_node_outlives_its_tokens(secured, tmp_path):
    with TokenServer(4) as server, Cluster(tmp_path, secured.address) as cluster:
        env = secured.env("node", **from_endpoint(server))
        env |= {"OBELISK_APP_NAME": "tokens", "OBELISK__LOG__CONSOLE__LEVEL": "trace"}
        node = cluster.node(env=env).start("-d", APP.write(tmp_path / "app"))
        eventually(lambda: f"{secured.address} closed" in node.output, "a connection's token to expire")

        def answer():  # A request whose connection the broker ends meanwhile gets 503.
            body = {"ffqn": QUADRUPLE, "params": [6]}
            reply = Engine(node.url).request("POST", "/v1/executions", body, follow=True)
            return reply.status != 503 and reply.json

        assert eventually(answer, "a result") == {"ok": 24}
        async with AIOKafkaProducer(**secured.options("node")) as producer:
            submission = {"ffqn": QUADRUPLE, "params": [7], "idempotency_key": "by-token"}
            await producer.send_and_wait("tokens.submissions", json.dumps(submission).encode())
        assert (await first_record(secured, "results", b"by-token", "tokens", "node"))["result"] == {"ok": 28}
        node.kill()  # A stop allows no traceback, and this level logs those of closed connections.
    assert [each for each in (CLIENT_SECRET, *server.issued) if each in node.output] == []


async def test_a_token_file_works_and_refusals_are_explained(secured, tmp_path):
    async def check(**keys):
        settings = load_settings(None, secured.env("operator", **keys))
        return await topics.check(Connection(settings), settings)

    file = tmp_path / "token"
    from_file = NO_SASL | {"sasl__mechanism": "OAUTHBEARER", "sasl__token_file": str(file)}
    with pytest.raises(StorageError, match=r"no token comes from .*token: No such file"):
        await check(**from_file)
    file.write_text(unsigned_token("operator", -100))
    with pytest.raises(StorageError, match="refused the token"):
        await check(**from_file)
    file.write_text(unsigned_token("operator", 100))
    assert await check(**from_file) == []
    with TokenServer(100) as server:
        with pytest.raises(StorageError, match=r"status 401 and invalid_client; check kafka.sasl$"):
            await check(**from_endpoint(server, "wrong"))
        server.is_down = True
        with pytest.raises(Unavailable, match="status 503"):
            await check(**from_endpoint(server))


def test_a_node_stops_while_the_broker_is_frozen(secured, tmp_path):
    """Closing a TLS connection would wait for the broker to answer."""
    with Cluster(tmp_path, secured.address) as cluster:
        node = cluster.node(env=secured.env("node") | {"OBELISK_APP_NAME": "frozen"}).start()
        secured.broker.process.send_signal(signal.SIGSTOP)
        try:
            node.stop()
        finally:
            secured.broker.process.send_signal(signal.SIGCONT)
    assert "Server has stopped" in node.output
