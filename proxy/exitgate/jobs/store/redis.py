"""The store that replicas share, on Valkey or Redis. Any thread may use it. The keys are a stored format.

Each call is one script or command, so it is atomic and takes one round trip. None is ever sent twice.
"""

import hmac
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis

from exitgate.errors import UserError
from exitgate.jobs.store import Charge, StoredJob, StoreUnavailable
from exitgate.jobs.store.connections import open_pool
from exitgate.network.store_address import StoreAddress
from exitgate.state import State
from exitgate.terminal import escape_terminal, warn

PREFIX = "exitgate:1:"
"""With the version of the format."""
_AT_ONCE = 500

_BEGIN = f"""
local prefix, clock = '{PREFIX}', redis.call('TIME')
local now, index, mark = clock[1] + clock[2] / 1e6, prefix .. 'jobs', prefix .. 'mark'
local function forget_at(key, seconds) redis.call('PEXPIREAT', key, string.format('%.0f', seconds * 1000)) end
"""
_ADD_JOB = """
local key = prefix .. 'job:' .. ARGV[1]
redis.call('HSET', key, 'expires', ARGV[2], 'facts', ARGV[3], 'secrets', ARGV[4])
redis.call('ZADD', index, ARGV[2], ARGV[1])
forget_at(key, ARGV[2])
"""
_JOB_IDS = "return table.concat(redis.call('ZRANGE', index, 0, -1), ' ')"
# The mark changes even if there is no such job: a failover may have lost one that a gate still serves.
_REVOKE = """
redis.call('ZREM', index, ARGV[1])
redis.call('SET', mark, ARGV[2])
return redis.call('DEL', prefix .. 'job:' .. ARGV[1])
"""
# The first write is one that a full or read-only server refuses.
_SWEEP = """
redis.call('SET', mark, ARGV[1], 'NX')
redis.call('ZREMRANGEBYSCORE', index, '-inf', string.format('%.6f', now))
return {redis.call('GETRANGE', mark, 0, 63), clock[1], clock[2]}
"""
# Each gate names its key by a fingerprint, once a minute.
_KEYS_IN_USE = """
local keys = prefix .. 'keys'
if ARGV[1] then redis.call('ZADD', keys, clock[1], ARGV[1]) end
redis.call('ZREMRANGEBYSCORE', keys, '-inf', clock[1] - 150)
return redis.call('ZRANGE', keys, 0, 99)
"""
_SPEND = """
local function spent(key) return tonumber(redis.call('GET', key) or 0) end

local function refusal(charges)
  for number, charge in ipairs(charges) do
    local key, amount, limit, window = prefix .. charge[1], charge[2], charge[3], charge[5]
    if window > 0 then
      local oldest = tonumber(redis.call('LINDEX', key, limit - 1) or 0)
      if oldest + window > now then return {number, string.format('%.6f', oldest + window)} end
    elseif limit ~= cjson.null and spent(key) + amount > limit then
      return {number, tostring(charge[4])}
    end
  end
end

local function make(charge)
  local key, amount, limit, window = prefix .. charge[1], charge[2], charge[3], charge[5]
  if window > 0 then
    redis.call('LPUSH', key, string.format('%.6f', now))
    redis.call('LTRIM', key, 0, limit - 1)
    forget_at(key, now + window + 1)
  else
    redis.call('SET', key, string.format('%.0f', math.max(0, spent(key) + amount)))
    forget_at(key, charge[4] + 60)
  end
end

local refused = {}
for item, charges in ipairs(cjson.decode(ARGV[1])) do
  local found = refusal(charges)
  if found then
    table.insert(refused, {item, found[1], found[2]})
  else
    for _, charge in ipairs(charges) do make(charge) end
  end
end
return refused
"""


class RedisStore:
    def __init__(self, address: StoreAddress) -> None:
        """Raises StartError if a file that it needs is unusable."""
        self._address = address
        self._offset = 0.0
        """How far the server's clock is ahead of ours."""
        self._server = redis.Redis.from_pool(open_pool(address))
        self._scripts: dict[str, Any] = {}

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """Raises `StoreUnavailable` for any failure, a reply in the wrong shape included."""
        try:
            yield self._server
        except (redis.RedisError, OSError, ValueError, TypeError) as error:
            cause = str(error).partition(", with args")[0]  # A server without AUTH quotes the password.
            raise StoreUnavailable(f"cannot use the store {self._address}: {cause[:200]}") from None

    def run(self, script: str, *arguments: object) -> Any:
        """Within `connection`. The script has `prefix`, `now` and `forget_at`."""
        if script not in self._scripts:
            self._scripts[script] = self._server.register_script(_BEGIN + script)
        return self._scripts[script](args=arguments)

    def now(self) -> float:
        """As of the last `sweep`."""
        return time.time() + self._offset

    def sweep(self) -> str:
        with self.connection():
            mark, seconds, microseconds = self.run(_SWEEP, os.urandom(8).hex())
            self._offset = int(seconds) + int(microseconds) / 1e6 - time.time()
            return str(mark.hex())

    def add_job(self, job: StoredJob) -> None:
        with self.connection():
            self.run(_ADD_JOB, *job)

    def job(self, job_id: str) -> StoredJob | None:
        return next(iter(self._jobs([job_id])), None)

    def jobs(self) -> list[StoredJob]:
        ids = sorted(self.job_ids())
        return [job for at in range(0, len(ids), _AT_ONCE) for job in self._jobs(ids[at : at + _AT_ONCE])]

    def _jobs(self, ids: Sequence[str]) -> list[StoredJob]:
        with self.connection() as server:
            calls = server.pipeline(transaction=False)
            for job_id in ids:
                calls.hmget(f"{PREFIX}job:{job_id}", "expires", "facts", "secrets")
            return list(filter(None, map(_stored_job, ids, calls.execute(raise_on_error=False))))

    def job_ids(self) -> set[str]:
        with self.connection():
            return set(self.run(_JOB_IDS).decode(errors="replace").split())

    def revoke(self, job_id: str) -> bool:
        with self.connection():
            return bool(self.run(_REVOKE, job_id, os.urandom(8).hex()))

    def spend(self, batch: Sequence[Sequence[Charge]]) -> list[Charge | None]:
        refused: list[Charge | None] = [None] * len(batch)
        with self.connection():
            for item, number, until in self.run(_SPEND, json.dumps(batch)):
                charge = batch[item - 1][number - 1]
                refused[item - 1] = charge._replace(until=float(until)) if charge.window else charge
        return refused

    def spent(self, counters: Sequence[str]) -> list[int]:
        with self.connection() as server:
            return [int(amount or 0) for amount in server.mget([PREFIX + counter for counter in counters])]

    def warnings(self, key: bytes) -> list[str]:
        facts: dict[str, Any] = {}
        with self.connection() as server:
            other_key = len(self.run(_KEYS_IN_USE, _fingerprint(key))) > 1
            with suppress(redis.ResponseError):  # Hosted servers often withhold these.
                facts |= server.info()
                facts |= server.config_get("appendfsync")
        found = []
        if not (facts.get("aof_enabled") and facts.get("appendfsync") == "always"):
            found.append(
                "could lose a revocation or a count when it restarts, as far as its settings can be read: "
                "it needs `appendonly yes` and `appendfsync always`"
            )
        if facts.get("maxmemory") and facts.get("maxmemory_policy") != "noeviction":
            found.append("may drop a budget's count to make room: it needs `maxmemory-policy noeviction`")
        if other_key:
            found.append("has gates with another placeholder.key: replicas must all have the same one")
        return [f"the store {self._address} {text}." for text in found]

    def check_key(self, state: State) -> None:
        """For commands. Under a key that no gate has, they would make useless tokens and list nothing."""
        key = state.read(state.placeholder_key_path)
        with self.connection():
            in_use = self.run(_KEYS_IN_USE)
        if not in_use:
            warn(f"warning: no gate has used the store {self._address} in the last two minutes.")
        elif key is None or _fingerprint(key) not in in_use:
            where = escape_terminal(str(state.directory))
            raise UserError(
                f"--store needs the gates' placeholder.key, which is not in {where}. See --state."
            )

    def close(self) -> None:
        self._server.close()


def _fingerprint(key: bytes) -> bytes:
    return hmac.digest(key, b"exitgate store key 1", "sha256")[:8].hex().encode()


def _stored_job(job_id: str, row: Any) -> StoredJob | None:
    """Whatever else has been written under a job's name is no job."""
    if isinstance(row, Exception):
        if "WRONGTYPE" in str(row):
            return None
        raise row
    try:
        return StoredJob(job_id, float(row[0]), *row[1:]) if all(row) else None
    except ValueError:
        return None
