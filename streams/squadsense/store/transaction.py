"""A set of changes that Redis makes all at once, and only if nobody else got there first."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import hiredis

from squadsense.store.connection import Store

log = logging.getLogger(__name__)

Argument = str | bytes | int | float

# Lua can unpack some 8,000 values at once. The number is even, so that a field stays with its value.
CHUNK = 2000

# A script does not roll back, so it must change nothing or run to its end. Every guard is checked first. A full or
# read-only Redis refuses a script at its first write or not at all, so that is one which changes nothing. After it no
# error stops the script: a key of the wrong type is moved aside, and any other failure is reported.
SCRIPT = """
local format, aside, at = ARGV[1], ARGV[2], 3
for _, key in ipairs(KEYS) do
    local field, expected = ARGV[at], ARGV[at + 1]
    local found
    if field == '' then found = redis.pcall('GET', key) else found = redis.pcall('HGET', key, field) end
    if type(found) == 'table' then return redis.error_reply(found.err .. ': ' .. key) end
    if (found or '') ~= expected then return key end
    at = at + 2
end
redis.call('SETRANGE', format, 0, '')
local failures = {}
while at <= #ARGV do
    local last, key = at + tonumber(ARGV[at]), ARGV[at + 2]
    local answer = redis.pcall(unpack(ARGV, at + 1, last))
    if type(answer) == 'table' and answer.err then
        local outcome = answer.err
        if string.find(outcome, 'WRONGTYPE') then
            redis.pcall('RENAME', key, aside .. key)
            redis.pcall(unpack(ARGV, at + 1, last))
            outcome = 'it held the wrong type, and was renamed ' .. aside .. key
        end
        failures[#failures + 1] = {key, outcome}
    end
    at = last + 1
end
return failures
"""


class Conflict(Exception):
    """A guard failed, so nothing was changed: what the writer had read is out of date."""


class Transaction:
    def __init__(self, store: Store) -> None:
        self.store, self.keys = store, store.keys
        self._guards: list[tuple[str, Argument, bytes]] = []
        self._commands: list[Argument] = []
        self._sequels: list[tuple[Callable[[], None], Callable[[], None]]] = []

    def __bool__(self) -> bool:
        return bool(self._commands)

    def only_if(self, key: str, value: bytes, field: Argument = "") -> None:
        """Guard the whole write on the value of a key, or of a field in a hash. A missing one counts as empty."""
        self._guards.append((key, field, value))

    def add(self, *command: Argument) -> None:
        self._commands += (len(command), *command)

    def add_each(self, command: str, key: str, arguments: Sequence[Argument]) -> None:
        """Add a command that takes any number of arguments, none included."""
        for start in range(0, len(arguments), CHUNK):
            self.add(command, key, *arguments[start : start + CHUNK])

    def then(self, on_success: Callable[[], None], on_conflict: Callable[[], None]) -> None:
        """Neither is called if it is not known whether the write was made."""
        self._sequels.append((on_success, on_conflict))

    def commit(self) -> None:
        guarded = [key for key, _, _ in self._guards]
        expected = [part for _, *parts in self._guards for part in parts]
        arguments = (self.keys.format, self.keys.set_aside(""), *expected, *self._commands)
        command: Any = ("EVAL", SCRIPT, len(guarded), *guarded, *arguments)
        pool = self.store.redis.connection_pool
        connection = pool.get_connection()
        try:
            # redis-py would encode each of the thousands of arguments in Python, a seventh of a worker's time.
            connection.send_packed_command([hiredis.pack_command(command)])
            answer = connection.read_response()
        finally:
            pool.release(connection)
        for on_success, on_conflict in self._sequels:
            (on_conflict if isinstance(answer, bytes) else on_success)()
        if isinstance(answer, bytes):
            raise Conflict(answer.decode())
        for key, cause in answer:
            log.error("a Redis key could not be written", extra={"key": key.decode(), "cause": cause.decode()})
