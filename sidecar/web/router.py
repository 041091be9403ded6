"""From a method and a URL to a handler. Each distinct URL is worked out once."""

import re
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from msgspec import Struct

from sidecar.core import Caller, Reply
from sidecar.dialects import light4j
from sidecar.errors import Cause, Refused, SidecarError, quote, suggest
from sidecar.pipeline.request import PLAIN, Options

MAX_REMEMBERED = 2048
_SWITCHES = ("dryRun", "atomic", "async")


class Target(Struct):
    route: "Route"
    params: dict[str, str]
    query: dict[str, str] = {}
    switches: frozenset[str] = frozenset()  # those that the query turns on
    options: Options = PLAIN  # the same, as the pipeline takes them
    identity: str = ""  # equal for URLs that mean the same


Handler = Callable[[web.BaseRequest, Target, Caller], Awaitable[Reply | web.StreamResponse]]


class Route(Struct):
    method: str
    path: str  # with {parameters}; also its label in metrics
    handler: Handler
    refuse: Callable[[SidecarError], Reply] = light4j.refuse
    switches: tuple[str, ...] = ()  # the true/false query parameters that it takes
    public: bool = False  # needs no credentials


class Router:
    def __init__(self, routes: list[Route]) -> None:
        self.known: dict[tuple[str, str], Target] = {}
        self._routes = [
            (re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route.path) + "/?"), route) for route in routes
        ]

    def match(self, method: str, url: str) -> Target:
        """Never raises: a bad URL gets a route that refuses it, in the nearest dialect."""
        path, _, query = url.partition("?")
        if not path.startswith("/"):
            path = re.sub(r"^[^/]*//[^/]*", "", path)  # a request line meant for a proxy
        matches = [(found, route) for pattern, route in self._routes if (found := pattern.fullmatch(path))]
        for found, route in matches:
            if route.method == method or (route.method, method) == ("GET", "HEAD"):
                params = {name: _decoded(value) for name, value in found.groupdict().items()}
                try:
                    target = _target(route, params, query)
                except Refused as error:
                    return _refusing(route.path, error, route)
                if len(self.known) >= MAX_REMEMBERED:
                    self.known.clear()
                self.known[method, url] = target
                return target
        if matches:
            allowed = ", ".join(route.method for _, route in matches)
            return _refusing("other", WrongMethod(method, allowed), matches[0][1])
        nearest = next((route for _, route in self._routes if route.path[:4] == path[:4]), self._routes[0][1])
        remedy = "POST records to /producers/<topic> (a / in it is %2F)"
        unknown = Refused(f"there is no route {quote(path)}", Cause.UNKNOWN_ROUTE, remedy=remedy)
        return _refusing("other", unknown, nearest)


class WrongMethod(Refused):
    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"this route takes {allowed}, not {quote(method)}", Cause.WRONG_METHOD)
        self.allowed = allowed


def _target(route: Route, params: dict[str, str], query: str) -> Target:
    pairs = parse_qsl(query, keep_blank_values=True)
    on = _read_switches(pairs, route)
    options = Options("dryRun" in on, "atomic" in on, "async" in on) if on else PLAIN
    return Target(route, params, dict(pairs), on, options, repr((route.path, params, sorted(on))))


def _refusing(path: str, error: SidecarError, like: Route) -> Target:
    async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        raise error

    return Target(Route("", path, handler, like.refuse, public=True), {})


def _decoded(segment: str) -> str:
    return unquote(segment.encode(errors="replace").decode())


def _read_switches(query: list[tuple[str, str]], route: Route) -> frozenset[str]:
    """A misspelt dryRun must not write for real, so what is near a switch is refused. The rest is ignored."""
    if route.method != "POST":
        return frozenset()
    on = set()
    for name, value in query:
        switch = next((s for s in _SWITCHES if s.lower() == re.sub("[-_]", "", name.lower())), None)
        if switch is None:
            if advice := suggest(name, _SWITCHES):
                raise Refused(f"unknown query parameter {quote(name)}", remedy=advice)
        elif value.lower() in ("true", "1", "yes", ""):
            if switch not in route.switches:
                raise Refused(f"{switch} is not offered on this route")
            on.add(switch)
        elif value.lower() not in ("false", "0", "no"):
            raise Refused(f"{switch}: expected true or false, got {quote(value)}")
    if {"atomic", "async"} <= on:
        raise Refused("atomic and async cannot be used together")
    return frozenset(on)
