"""A broker that takes SCRAM, tokens and client certificates."""

import os
from pathlib import Path

import trustme
from confluent_kafka.admin import (
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.services.java import run_tool
from tests.services.kafka import Kafka
from tests.services.process import HOST, free_port

SECURITY = "org.apache.kafka.common.security"
SESSION_SECONDS = 4  # after which a connection must sign in again


class GuardedKafka(Kafka):
    """SASL is at `secure_servers`, and mutual TLS at `mutual_servers`."""

    def __init__(self, checker):
        super().__init__()
        self.checker = checker
        self.client_authority = trustme.CA()

    @property
    def classpath(self):
        return f"{super().classpath}{os.pathsep}{self.folder}"

    def set_password(self, user, password):
        admin, kind = self.admin(), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(user, kind, password.encode())
        admin.alter_user_scram_credentials([change])[user].result()

    def admit(self, user):
        self.allow(user, "*", ("WRITE", "READ", "DESCRIBE_CONFIGS"))
        self.allow(user, "*", resource="TRANSACTIONAL_ID")
        self.allow(user, "*", "READ", resource="GROUP")

    def expel(self, user):
        admin = self.admin()
        [deleted] = admin.delete_acls(
            [AclBindingFilter("ANY", None, "ANY", f"User:{user}", None, "ANY", "ANY")]
        ).values()
        assert deleted.result()

    def certificate(self, user):
        """And its key."""
        issued = self.client_authority.issue_cert(user, common_name=user)
        return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()

    def by_token(self, properties=None, **settings):
        """These three give the `kafka` settings."""
        trusting = {"ssl.ca.location": self.ca_file}
        return {"servers": self.secure_servers, "properties": trusting | (properties or {}), **settings}

    def by_password(self, user, file):
        scram = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "sasl.username": user}
        return self.by_token(scram, property_files={"sasl.password": str(file)})

    def by_certificate(self, **files):
        properties = {f"ssl.{name}.location": str(file) for name, file in files.items()}
        return self.by_token({"security.protocol": "SSL"} | properties) | {"servers": self.mutual_servers}

    def _start(self):
        run_tool(
            ["javac", "-cp", self.classpath, "-d", self.folder, Path(__file__).with_name("AskChecker.java")]
        )
        super()._start()

    def _secure_settings(self, listeners):
        settings = super()._secure_settings(listeners)
        self.mutual_servers = f"{HOST}:{free_port()}"
        self.client_authority.cert_pem.write_to_path(self.folder / "clients.pem")
        return settings | {
            "listeners": f"{settings['listeners']},SSL://{self.mutual_servers}",
            "listener.security.protocol.map": f"{settings['listener.security.protocol.map']},SSL:SSL",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "clients.pem",
            "ssl.principal.mapping.rules": "RULE:^CN=([^,]*).*$/$1/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "connections.max.reauth.ms": SESSION_SECONDS * 1000,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                f"{SECURITY}.scram.ScramLoginModule required;"
            ),
            "listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class": "AskChecker",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required "
                f'unsecuredLoginStringClaim_sub="broker" checker="{self.checker.url}";'
            ),
        }
