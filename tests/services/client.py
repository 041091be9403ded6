"""One blocking HTTP call. It sends the path as written and ignores proxy variables."""

import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from urllib.parse import urlsplit

from .process import ServiceError


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    def checked(self):
        if self.status >= 300:
            raise ServiceError(f"expected success, got {self.status}: {self.text}")
        return self


def request(method, base_url, path, body=None, headers=None, *, seconds=60):
    """`body` is bytes, text, or anything else to send as JSON. A header set to None is left out."""
    headers = dict(headers or {})
    if body is not None:
        if not isinstance(body, bytes | str):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        if "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = "application/json"
    headers = {name: value for name, value in headers.items() if value is not None}
    base = urlsplit(base_url)
    with closing(HTTPConnection(base.netloc, timeout=seconds)) as connection:
        connection.request(method, base.path + path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
