"""A v3 stream that a test writes to and reads from in any order."""

import json
import socket
from http.client import HTTPResponse


def records_path(topic):
    return f"/v3/clusters/ours/topics/{topic}/records"


def text_record(text, **fields):
    return {"value": {"type": "STRING", "data": text}, **fields}


def as_lines(records):
    return b"".join(
        record if isinstance(record, bytes) else json.dumps(record).encode() + b"\n" for record in records
    )


def reports(body):
    *lines, rest = body.split(b"\r\n")
    assert rest == b""
    return [json.loads(line) for line in lines]


def codes(found):
    return [report["error_code"] for report in found]


class OpenStream:
    def __init__(self, sidecar, topic, headers=None):
        self.socket = socket.create_connection(("127.0.0.1", sidecar.port), timeout=30)
        fields = {"Host": "localhost", "Transfer-Encoding": "chunked"} | (headers or {})
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.socket.sendall(f"POST {records_path(topic)} HTTP/1.1\r\n{head}\r\n".encode())
        self._response = HTTPResponse(self.socket)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._response.close()
        self.socket.close()

    @property
    def response(self):
        self._response.begin()
        return self._response

    def send(self, *records):
        """With none, ends the body."""
        chunk = as_lines(records)
        self.socket.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def report(self):
        return json.loads(self.response.readline())

    def rest(self):
        return reports(self.response.read())
