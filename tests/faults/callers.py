"""Callers that each send numbered requests, one after another, and note every answer."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count, dropwhile, groupby
from random import Random

from tests.faults.ledger import Entry, Number, read_back, require_kept_promises
from tests.services.process import HOST, wait_until

CALLERS = 18
# A fault stops these all at once. The rest go on arriving, so that requests of every age meet its end.
BUSY_CALLERS = 6
PATIENCE_SECONDS = 120


def spell(entry, **envelope):
    """The path and body of a request. A bad one is spoilt in its last record, after all the good ones."""
    numbers = [Number(entry.caller, entry.request, index) for index in range(len(entry.topics))]
    records = [{"key": number.key, "value": number._asdict()} for number in numbers]
    if entry.bad:
        records[-1] |= ({"value": {"caller": "me"}}, {"partition": 99}, {"key": 5})[entry.request % 3]
    batches = [
        {"topic": topic, "records": [records[index] for index in indexes], **envelope}
        for topic, indexes in groupby(range(len(records)), entry.topics.__getitem__)
    ]
    query = "?atomic=true" if entry.atomic else ""
    if len(batches) > 1:
        return f"/producers{query}", json.dumps({"batches": batches})
    return f"/producers/{batches[0].pop('topic')}{query}", json.dumps(batches[0])


def post(sidecar, entry, headers=None, **envelope):
    """Notes the answer, if one comes, in the entry."""
    with suppress(ConnectionError, HTTPException):
        reply = sidecar.post(*spell(entry, **envelope), headers)
        answers = reply.json.get("batches", [reply.json])
        entry.results = [result for answer in answers for result in answer.get("offsets", ())]
        entry.status = reply.status
    return entry


def hang_up(sidecar, entry, headers=None, *, unsent_bytes=0):
    path, body = spell(entry)
    headers = {"Host": HOST, "Content-Length": len(body), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((HOST, sidecar.port)) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{body[: len(body) - unsent_bytes]}".encode())


class Callers:
    """They send for the length of a `with` block. `sidecar` may be replaced meanwhile."""

    def __init__(self, sidecar, topics, *, atomic=False, send=post):
        self.sidecar = sidecar
        self.topics = topics
        self.entries = []  # in the order that they ended
        self._own_entries = []
        self._atomic = atomic
        self._send = send
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(CALLERS)

    def __enter__(self):
        self._calls = [self._pool.submit(self._call, n) for n in range(CALLERS)]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        for call in self._calls:
            call.result()

    def wait_for(self, status, times=1):
        """Until that many more good requests have ended with this status; None is no answer."""
        start = len(self.entries)

        def seen():
            for call in self._calls:
                if call.done():
                    call.result()
            return sum(entry.status == status and not entry.bad for entry in self.entries[start:]) >= times

        wait_until(seen, f"{times} answers of {status}", seconds=PATIENCE_SECONDS)

    def wait_until_served(self, times=100):
        self.wait_for(200, times)

    def note(self, topics, **options):
        """An entry for a request that the test itself sends."""
        entry = Entry(CALLERS, len(self._own_entries), topics, **options)
        self._own_entries.append(entry)
        return entry

    def statuses(self):
        """Of good requests, after the first few: a busy machine can fail those of a cold sidecar."""
        good = (entry.status for entry in self.entries if not entry.bad)
        return set(dropwhile(lambda status: status != 200, good))

    def check(self, kafka, *other_topics):
        """Reads the topics back, and returns what they hold."""
        stored = read_back(kafka, [*self.topics, *other_topics])
        require_kept_promises(self.entries + self._own_entries, stored)
        assert any(entry.bad and entry.status == 400 for entry in self.entries)
        assert len({record.position.partition for record in stored}) > 1
        return stored

    def _call(self, caller):
        random = Random(caller)
        for request in count():
            if self._stopping.wait(random.uniform(0, 0.01 if caller < BUSY_CALLERS else 2)):
                return
            chosen = random.sample(self.topics, random.randint(1, len(self.topics)))
            topics = [topic for topic in chosen for _ in range(random.choice((2, 10, 40)))]
            entry = Entry(caller, request, topics, self._atomic, bad=(caller + request) % 7 == 0)
            self._send(self.sidecar, entry)
            self.entries.append(entry)
