"""From a method and a URL to a handler. Each distinct URL is worked out once."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, unquote_plus

from aiohttp import web
from msgspec import Struct

from sidecar.core import Caller, Reply
from sidecar.dialects import light4j
from sidecar.errors import Cause, Refused, SidecarError, quote, suggest
from sidecar.pipeline.request import PLAIN, Options

MAX_REMEMBERED = 2048
_MAX_PASSING = 256  # of the paths and URLs that may never come again
_SWITCHES = ("dryRun", "atomic", "async")


class Target(Struct):
    route: "Route"
    params: dict[str, str]
    query: dict[str, str] = {}  # for a POST, only what the route takes, and no switch that is off
    switches: frozenset[str] = frozenset()  # those that the query turns on
    options: Options = PLAIN  # the same, as the pipeline takes them
    identity: str = ""  # equal for URLs with the same path and switches


Handler = Callable[[web.BaseRequest, Target, Caller], Awaitable[Reply | web.StreamResponse]]


class Route(Struct):
    method: str
    path: str  # with {parameters}; also its label in metrics
    handler: Handler
    refuse: Callable[[SidecarError], Reply] = light4j.refuse
    switches: tuple[str, ...] = ()  # the true/false query parameters that it takes
    public: bool = False  # needs no credentials
    parameters: tuple[str, ...] = ()  # the query parameters with a value that it takes


class Router:
    def __init__(self, routes: list[Route]) -> None:
        self.known: dict[tuple[str, str], Target] = {}
        # Parameters that we ignore, such as a signature, may never come again, so they are kept apart.
        self._with_ignored: dict[tuple[str, str], Target] = {}
        self._routes = [
            (re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route.path) + "/?"), route) for route in routes
        ]
        self._routes_at = lru_cache(_MAX_PASSING)(self._find_routes)

    def match(self, method: str, url: str) -> Target:
        """Never raises: a bad URL gets a route that refuses it, in the nearest dialect."""
        # A key differs in every request, so the URL is remembered without it.
        before, _, rest = url.partition("key=")
        key, ampersand, after = rest.partition("&")
        if key and before[-1:] in "?&":
            keyless = method, f"{before}key={ampersand}{after}"
            found = self.known.get(keyless) or self._remembered(*keyless)
            if "key" in found.route.parameters and (query := found.query.copy()).get("key") == "":
                try:
                    query["key"] = (
                        key if key.isascii() and "%" not in key and "+" not in key else _key_text(key)
                    )
                except Refused as error:
                    return _refusing(found.route.path, error, found.route)
                return Target(found.route, found.params, query, found.switches, found.options, found.identity)
        return self._remembered(method, url)

    def _remembered(self, method: str, url: str) -> Target:
        return (
            self.known.get((method, url)) or self._with_ignored.get((method, url)) or self._read(method, url)
        )

    def _find_routes(self, path: str) -> list[tuple[re.Match[str], Route]]:
        return [(found, route) for pattern, route in self._routes if (found := pattern.fullmatch(path))]

    def _read(self, method: str, url: str) -> Target:
        path, _, query = url.partition("?")
        if not path.startswith("/"):
            path = re.sub(r"^[^/]*//[^/]*", "", path)  # a request line meant for a proxy
        matches = self._routes_at(path)
        for found, route in matches:
            if route.method == method or (route.method, method) == ("GET", "HEAD"):
                params = {name: _decoded(value) for name, value in found.groupdict().items()}
                pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape")
                try:
                    target = _target(route, params, pairs)
                except Refused as error:
                    return _refusing(route.path, error, route)
                all_used = len(target.query) == len(pairs) and not target.query.get("key")
                remembered, most = (
                    (self.known, MAX_REMEMBERED) if all_used else (self._with_ignored, _MAX_PASSING)
                )
                if len(remembered) >= most:
                    remembered.clear()
                remembered[method, url] = target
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


def _target(route: Route, params: dict[str, str], pairs: list[tuple[str, str]]) -> Target:
    if route.method != "POST":
        return Target(route, params, {name: _shown(value) for name, value in pairs})
    query = _read_query(pairs, route)
    on = frozenset(query.keys() & route.switches)
    options = Options("dryRun" in on, "atomic" in on, "async" in on) if on else PLAIN
    return Target(route, params, query, on, options, repr((route.path, params, sorted(on))))


def _refusing(path: str, error: SidecarError, like: Route) -> Target:
    async def handler(request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        raise error

    return Target(Route("", path, handler, like.refuse, public=True), {})


def _decoded(segment: str) -> str:
    return unquote(_shown(segment))


def _shown(text: str) -> str:
    return text.encode(errors="replace").decode()


def _key_text(encoded: str) -> str:
    return _checked_text(unquote_plus(encoded, errors="surrogateescape"), "key")


def _checked_text(text: str, name: str) -> str:
    if not text.isascii() and _shown(text) != text:
        raise Refused(f"{name}: expected text in UTF-8, percent-encoded")
    return text


def _read_query(pairs: list[tuple[str, str]], route: Route) -> dict[str, str]:
    query: dict[str, str] = {}
    names = (*_SWITCHES, *route.switches, *route.parameters)
    for spelling, value in pairs:
        if (name := _parameter_name(spelling[:100], names)) is None:
            continue
        if name in route.parameters:
            if name in query:
                raise Refused(f"{name} is given twice")
            query[name] = _checked_text(value, name)
        elif value.lower() in ("true", "1", "yes", ""):
            if name not in route.switches:
                raise Refused(f"{name} is not offered on this route")
            query[name] = "true"
        elif value.lower() not in ("false", "0", "no"):
            raise Refused(f"{name}: expected true or false, got {quote(value)}")
    if "atomic" in query and "async" in query:
        raise Refused("atomic and async cannot be used together")
    return query


@lru_cache(256)
def _parameter_name(spelling: str, names: tuple[str, ...]) -> str | None:
    """A misspelt dryRun must not write for real, so what is near a name is refused. The rest is ignored."""
    name = next((name for name in names if name.lower() == re.sub("[-_]", "", spelling.lower())), None)
    if name is None and (advice := suggest(spelling, names)):
        raise Refused(f"unknown query parameter {quote(spelling)}", remedy=advice)
    return name
