"""A set of changes that Redis makes all at once, and only if nobody else got there first."""

import logging
from collections.abc import Sequence
from hashlib import sha1
from typing import Any

import hiredis
from redis.exceptions import NoScriptError

from squadsense.store.connection import Store

log = logging.getLogger(__name__)

Argument = str | bytes | int | float

# Lua can unpack some 8,000 values at once. The number is even, so that a field stays with its value.
ARGUMENTS_PER_COMMAND = 2000

# A script does not roll back, so it must change nothing or run to its end.
# - Its one declared key never exists. So a cluster runs it only on a node that has the whole slot.
# - Every guard is checked first.
# - A full or read-only Redis refuses a script at its first write or not at all, so that write changes nothing.
# - After it no error stops the script: a key of the wrong type is moved aside, and any other failure is reported.
SCRIPT = """
local ARGV, try, unpack, type = ARGV, redis.pcall, unpack, type
local aside, commands = ARGV[1], 3 + 3 * ARGV[2]
for at = 3, commands - 1, 3 do
    local key, field, found = ARGV[at], ARGV[at + 1]
    if field == '' then found = try('GET', key) else found = try('HGET', key, field) end
    if type(found) == 'table' then return redis.error_reply(found.err .. ': ' .. key) end
    if (found or '') ~= ARGV[at + 2] then return key end
end
redis.call('SETRANGE', KEYS[1], 0, '')
local failures, at, count = {}, commands, #ARGV
while at <= count do
    local last = at + ARGV[at]
    local answer = try(unpack(ARGV, at + 1, last))
    if type(answer) == 'table' and answer.err then
        local key, outcome = ARGV[at + 2], answer.err
        if string.find(outcome, 'WRONGTYPE') then
            try('RENAME', key, aside .. key)
            try(unpack(ARGV, at + 1, last))
            outcome = 'it held the wrong type, and was renamed ' .. aside .. key
        end
        failures[#failures + 1] = {key, outcome}
    end
    at = last + 1
end
return failures
"""
_SCRIPT_HASH = sha1(SCRIPT.encode(), usedforsecurity=False).hexdigest()


class Conflict(Exception):
    """A guard failed, so nothing was changed: what the writer had read is out of date."""


class Transaction:
    """Gathers guards and commands, and sends them as one script. It is false while it has no command."""

    def __init__(self, store: Store) -> None:
        self.store, self.keys = store, store.keys
        self._guards: list[Argument] = []
        self._commands: list[Argument] = []
        self._last_commands: dict[tuple[Argument, ...], None] = {}  # a set that keeps its order

    def __bool__(self) -> bool:
        return bool(self._commands)

    def only_if(self, key: str, value: bytes, field: Argument = "") -> None:
        """Guard the transaction on the value of a key, or of a field in a hash. A missing one counts as empty."""
        self._guards += key, field, value

    def add(self, *command: Argument) -> None:
        """Add a command, whose first argument must be a key."""
        self._commands += (len(command), *command)

    def add_each(self, command: str, key: str, arguments: Sequence[Argument]) -> None:
        """Add a command that takes any number of arguments, or nothing if there are none."""
        for start in range(0, len(arguments), ARGUMENTS_PER_COMMAND):
            self.add(command, key, *arguments[start : start + ARGUMENTS_PER_COMMAND])

    def add_once(self, *command: Argument) -> None:
        """Add a command, such as an EXPIRE, that runs after the others, and only once however often it is added."""
        self._last_commands[command] = None

    def commit(self) -> None:
        """Make every change, or raise `Conflict` and make none. After a `RedisError`, either may have happened."""
        for command in self._last_commands:
            self.add(*command)
        answer = self._run_script(self.keys.set_aside(""), len(self._guards) // 3, *self._guards, *self._commands)
        if isinstance(answer, bytes):
            raise Conflict(answer.decode())
        for key, cause in answer:
            log.error("a Redis key could not be written", extra={"key": key.decode(), "cause": cause.decode()})

    def _run_script(self, *arguments: Argument) -> Any:
        pool = self.store.redis.connection_pool
        connection = pool.get_connection()

        def send(*script: str) -> Any:
            # redis-py would encode each of the thousands of arguments in Python, a seventh of a worker's time.
            command: Any = (*script, 1, self.keys.absent, *arguments)
            connection.send_packed_command([hiredis.pack_command(command)])
            return connection.read_response()

        def attempt() -> Any:
            try:
                return send("EVALSHA", _SCRIPT_HASH)
            except NoScriptError:
                return send("EVAL", SCRIPT)

        try:
            return connection.retry.call_with_retry(attempt, lambda _: connection.disconnect())
        finally:
            pool.release(connection)
