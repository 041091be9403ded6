"""A lone Kafka broker behind a relay that can lose or delay its answers, spoil sign-ins, or cut it off."""

import contextlib
import socket
import threading

from .kafka import Kafka
from .process import HOST, free_port

PRODUCE, END_TRANSACTION, AUTHENTICATE = 0, 26, 36  # Kafka's API keys


class RelayedKafka(Kafka):
    """Clients with `relayed_settings` go through the relay as `alice`. The inherited methods do not."""

    def relayed_settings(self):
        """The sidecar's `kafka` section."""
        properties = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "alice",
            "sasl.password": self.passwords["alice"],
        }
        return {"servers": (f"{HOST}:{self.relay.port}",), "properties": properties}

    def __enter__(self):
        self.relay = Relay(free_port())
        return super().__enter__()

    def __exit__(self, *exception):
        self.relay.close()
        return super().__exit__(*exception)

    def _broker_settings(self, node):
        settings = super()._broker_settings(node)
        direct, login = settings["listeners"], settings["listener.name.sasl_ssl.plain.sasl.jaas.config"]
        return settings | {
            "listeners": f"{direct},RELAYED://{HOST}:{self.relay.broker_port}",
            "advertised.listeners": f"{direct},RELAYED://{HOST}:{self.relay.port}",
            "listener.security.protocol.map": settings["listener.security.protocol.map"]
            + ",RELAYED:SASL_PLAINTEXT",
            "listener.name.relayed.plain.sasl.jaas.config": login,
        }


class Relay:
    def __init__(self, broker_port):
        self.broker_port = broker_port
        self.triggered = threading.Event()
        self.spoils_sign_ins = False
        self._trigger = self._delayed_key = None
        self._resumed = threading.Event()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def lose(self, api_key, *, request_too=False):
        """A connection that carries such a request passes no answer from then on, until `restore`."""
        self.triggered.clear()
        self._trigger = api_key, request_too

    def delay(self, api_key):
        """A connection that carries such a request keeps its answers back, until `resume`."""
        self.triggered.clear()
        self._resumed.clear()
        self._delayed_key = api_key

    def resume(self):
        self._delayed_key = None
        self._resumed.set()

    def restore(self):
        self._trigger, self.spoils_sign_ins = None, False
        self.resume()
        self.hang_up()

    def hang_up(self):
        """On everyone, which has clients try again."""
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            _hang_up(each)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.restore()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        muted, delayed, dropping = threading.Event(), threading.Event(), False
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self.broker_port)) as broker,
        ):
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._sockets += [client, broker]
            threading.Thread(target=self._answer, args=(broker, client, muted, delayed), daemon=True).start()
            with client.makefile("rb") as requests:
                while size := requests.read(4):
                    request = requests.read(int.from_bytes(size))
                    api_key = int.from_bytes(request[:2])
                    if api_key == AUTHENTICATE and self.spoils_sign_ins:
                        request = request.replace(b"alice", b"alien")
                    if api_key == self._delayed_key:
                        delayed.set()
                        self.triggered.set()
                    if (trigger := self._trigger) and api_key == trigger[0]:
                        muted.set()
                        dropping = trigger[1]
                    if not dropping:
                        broker.sendall(size + request)
                    if muted.is_set():
                        self.triggered.set()
            _hang_up(broker)

    def _answer(self, broker, client, muted, delayed):
        with contextlib.suppress(OSError):
            while data := broker.recv(65536):
                if delayed.is_set():
                    self._resumed.wait()
                    delayed.clear()
                if not muted.is_set():
                    client.sendall(data)
        _hang_up(client)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
