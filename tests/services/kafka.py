"""A real Kafka cluster in KRaft mode."""

import base64
import contextlib
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import trustme
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)
from cryptography.hazmat.primitives import serialization

from .java import fetch_classpath, java_command, run_tool
from .process import HOST, Service, accepts_connections, free_port, wait_until, write_properties

ARTIFACTS = [
    "org.apache.kafka:kafka_2.13:4.3.1",
    "org.apache.kafka:kafka-tools:4.3.1",
    "org.slf4j:slf4j-simple:1.7.36",
]
PASSWORDS = {user: f"{user}-secret" for user in ("admin", "alice", "bob", "carol")}


class Kafka(Service):
    """Brokers are numbered from 1. Topics are never created by use, and every broker holds a replica.

    A lone broker also listens with SASL_SSL at `secure_servers`. There `admin` may do anything, and the
    other users in `passwords` only what `allow` grants.
    """

    passwords = PASSWORDS

    def __init__(self, brokers=1, *, settings=None, benchmark=False):
        self.nodes = list(range(1, brokers + 1))
        self._settings = settings or {}
        self._benchmark = benchmark
        self._brokers = {}
        self._frozen = set()

    @property
    def classpath(self):
        return fetch_classpath("kafka", ARTIFACTS)

    def create_topic(self, name=None, partitions=1, config=None):
        """Return the topic's name, once it can be written to."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        config = {key: str(value) for key, value in (config or {}).items()}
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, len(self.nodes), config=config)])[name].result()
        # A broker makes a replica's folder only after it has learned of the topic.
        replicas = [
            self.folder / f"data-{node}" / f"{name}-{partition}"
            for node in self._live_nodes()
            for partition in range(partitions)
        ]
        wait_until(lambda: all(replica.exists() for replica in replicas), f"the replicas of {name}")
        _end_offsets(admin, name, partitions, IsolationLevel.READ_UNCOMMITTED)
        return name

    def alter_topic(self, name, config):
        """Return once the broker shows the new settings."""
        admin, config = self.admin(), {key: str(value) for key, value in config.items()}
        entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in config.items()]
        resource = ConfigResource("topic", name, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result()

        def shown():
            found = admin.describe_configs([resource])[resource].result()
            return all(found[key].value == value for key, value in config.items())

        wait_until(shown, f"the settings of {name}")

    def set_quota(self, client_id, bytes_per_second):
        run_tool(
            [
                *self._java,
                *("kafka.admin.ConfigCommand", "--bootstrap-server", self.servers, "--alter"),
                *("--add-config", f"producer_byte_rate={bytes_per_second}"),
                *("--entity-type", "clients", "--entity-name", client_id),
            ]
        )

    def read(self, topic, committed=True):
        """Every message in the topic, by partition and then offset."""
        admin = self.admin()
        partitions = len(_partitions(admin, topic))
        if committed:
            _let_transactions_settle(admin, topic, partitions)
        consumer = Consumer(
            self._client_settings()
            | {
                "group.id": "unused",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 5,
                "fetch.queue.backoff.ms": 5,
                "isolation.level": "read_committed" if committed else "read_uncommitted",
            }
        )
        messages, unfinished = [], set(range(partitions))
        with contextlib.closing(consumer):
            consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
            while unfinished:
                message = consumer.poll(60)
                if message is None:
                    raise TimeoutError(f"partitions {sorted(unfinished)} of {topic} did not reach their end")
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        return sorted(messages, key=lambda message: message.partition())

    def leader(self, topic, partition=0):
        """The leading node, or -1 while there is none."""
        return _partitions(self.admin(), topic)[partition].leader

    def admin(self):
        """A new client of the live brokers. Keep it in a variable until its futures are done."""
        return AdminClient(self._client_settings())

    def pid(self, node=1):
        return self._brokers[node].pid

    def kill(self, node=1):
        self._brokers[node].kill()
        self._frozen.discard(node)

    def restart(self, node=1):
        """Start a node on its old ports and data, and wait until it has caught up."""
        self.kill(node)
        self._launch(node)
        self._wait_until_serving(node)

    def freeze(self, node=None):
        """Suspend one node, or all: connections stay open and nothing is answered."""
        for each in [node] if node else self.nodes:
            self._brokers[each].send_signal(signal.SIGSTOP)
            self._frozen.add(each)

    def thaw(self):
        while self._frozen:
            self._brokers[self._frozen.pop()].send_signal(signal.SIGCONT)

    def client_properties(self, user):
        """librdkafka's settings for connecting to the secure listener."""
        return {
            "bootstrap.servers": self.secure_servers,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca_file,
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": PASSWORDS[user],
        }

    def allow(self, user, topic, operations=("WRITE",), *, resource="TOPIC", pattern="LITERAL"):
        """Grant operations, named as in Kafka's ACLs. `topic` may name another kind of `resource`."""
        admin = self.admin()
        for operation in [operations] if isinstance(operations, str) else operations:
            rule = (resource, topic, pattern, f"User:{user}", "*", operation, "ALLOW")
            [created] = admin.create_acls([AclBinding(*rule)]).values()
            created.result()
            wait_until(lambda rule=rule: admin.describe_acls(AclBindingFilter(*rule)).result(), "an ACL")

    def _start(self):
        self._java = [*java_command(benchmark=self._benchmark), "-cp", self.classpath]
        self._ports = {node: free_port() for node in self.nodes}
        self._controller_ports = {node: free_port() for node in self.nodes}
        self.servers = self._addresses(self.nodes)
        # A fixed first byte: an id that starts with "-" would be read as an option.
        cluster_id = base64.urlsafe_b64encode(b"\x01" + uuid.uuid4().bytes[1:]).decode().rstrip("=")

        def format_and_launch(node):
            file = self._properties_file(node)
            write_properties(file, self._broker_settings(node) | self._settings)
            run_tool([*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", file])
            self._launch(node)

        with ThreadPoolExecutor() as pool:
            list(pool.map(format_and_launch, self.nodes))
        for node in self.nodes:
            self._wait_until_serving(node)

    def _launch(self, node):
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        command = [*self._java, quiet, "kafka.Kafka", self._properties_file(node)]
        self._brokers[node] = self._spawn(f"kafka-{node}", command)

    def _wait_until_serving(self, node):
        broker = self._brokers[node]
        broker.wait_until(lambda: accepts_connections(self._ports[node]))
        admin = AdminClient(self._client_settings() | {"bootstrap.servers": self._addresses([node])})

        def in_sync():
            cluster = admin.list_topics(timeout=2)
            partitions = [each for topic in cluster.topics.values() for each in topic.partitions.values()]
            return cluster.brokers.keys() >= set(self._live_nodes()) and all(
                node in each.isrs and each.leader > 0 for each in partitions if node in each.replicas
            )

        broker.wait_until(in_sync, ignoring=KafkaException)

    def _broker_settings(self, node):
        replicas = len(self.nodes)
        in_sync_replicas = replicas // 2 + 1
        voters = ",".join(f"{each}@{HOST}:{port}" for each, port in self._controller_ports.items())
        listeners = (
            f"PLAINTEXT://{HOST}:{self._ports[node]},CONTROLLER://{HOST}:{self._controller_ports[node]}"
        )
        settings = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "log.dirs": self.folder / f"data-{node}",
            "auto.create.topics.enable": False,
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync_replicas,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync_replicas,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            # Tests write old timestamps, which retention would delete before they are read.
            "log.retention.ms": -1,
        }
        return settings | self._secure_settings(listeners) if replicas == 1 else settings

    def _secure_settings(self, listeners):
        self.secure_servers = f"{HOST}:{free_port()}"
        self.ca_file = str(self.folder / "ca.pem")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert(HOST, "localhost")
        # Java reads only PKCS #8 keys.
        key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        keystore = self.folder / "keystore.pem"
        keystore.write_bytes(key + certificate.cert_chain_pems[0].bytes())
        users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
        return {
            "listeners": f"{listeners},SASL_SSL://{self.secure_servers}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin",
        }

    def _properties_file(self, node):
        return self.folder / f"server-{node}.properties"

    def _live_nodes(self):
        return [node for node in self.nodes if self._brokers[node].running and node not in self._frozen]

    def _addresses(self, nodes):
        return ",".join(f"{HOST}:{self._ports[node]}" for node in nodes)

    def _client_settings(self):
        return {
            "bootstrap.servers": self._addresses(self._live_nodes()),
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 200,
            "log_level": 0,
        }


def _partitions(admin, topic):
    metadata = admin.list_topics(topic, timeout=30).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    return metadata.partitions


def _end_offsets(admin, topic, partitions, isolation):
    """Only a partition's leader can answer, so this also waits for the leaders."""
    wanted = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}

    def ask():
        answers = admin.list_offsets(wanted, isolation_level=isolation, request_timeout=5)
        return {asked.partition: answer.result().offset for asked, answer in answers.items()}

    return wait_until(ask, f"the leaders of {topic}", ignoring=KafkaException)


def _let_transactions_settle(admin, topic, partitions):
    """A commit is acknowledged just before it becomes visible. One left open is only waited on briefly."""
    written = _end_offsets(admin, topic, partitions, IsolationLevel.READ_UNCOMMITTED)

    def settled():
        stable = _end_offsets(admin, topic, partitions, IsolationLevel.READ_COMMITTED)
        return all(stable[partition] >= offset for partition, offset in written.items())

    with contextlib.suppress(TimeoutError):
        wait_until(settled, "open transactions", seconds=3)
