"""Set up logging to standard error: as JSON Lines in a service, and as plain text in a command."""

import logging
from datetime import UTC, datetime

import orjson

# Faust narrates its start-up, httpx logs webhook URLs, which may hold a token, and the Kafka clients log every
# attempt to reconnect, where the agent says once that it is waiting.
QUIET = ("faust", "mode", "uvicorn")
SILENT = ("aiokafka", "kafka", "httpx", "httpcore")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


def log_as_json(level: str) -> None:
    """Log JSON Lines, with squadsense's own from `level` up."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("squadsense").setLevel(level.upper())
    _quieten_libraries()


def log_plainly() -> None:
    """Log warnings as plain lines, for a command that a person runs and waits for."""
    logging.basicConfig(level=logging.WARNING, format="warning: %(message)s", force=True)
    _quieten_libraries()


def _quieten_libraries() -> None:
    for name, level in (dict.fromkeys(QUIET, logging.ERROR) | dict.fromkeys(SILENT, logging.CRITICAL)).items():
        logging.getLogger(name).setLevel(level)
