"""Logs as JSON lines on standard error."""

import logging
import traceback
from datetime import UTC, datetime

import orjson

from sidecar import metrics
from sidecar.output import STANDARD_ERROR, Output


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _encodable(record.getMessage()),
        }
        for name, value in getattr(record, "fields", {}).items():
            line[name] = _encodable(value) if isinstance(value, str) else value
        if record.exc_info and record.exc_info[0]:
            # An exception's own text can quote a record or a token, so only its type and place are kept.
            line["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return orjson.dumps(line).decode()


class OncePerKind(logging.Filter):
    """For librdkafka, whose every client repeats a failed connection many times a second."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind = record.getMessage().partition(" ")[0]  # its facility, such as FAIL
        if record.levelno > logging.DEBUG:
            if record.created < self._quiet_until.get(kind, 0):
                return False
            self._quiet_until[kind] = record.created + self._seconds
        return True


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class _Unwaiting(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._output = Output(STANDARD_ERROR, metrics.log_lines_dropped)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._output.write(f"{self.format(record)}\n".encode())
        except Exception:  # a log call must never fail its caller
            metrics.log_lines_dropped[()] += 1


def log_as_json(level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("sidecar").setLevel(level.upper())


def stop_waiting_for_logs() -> None:
    """For a server, which must go on answering when its log collector stalls."""
    handler = _Unwaiting()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
