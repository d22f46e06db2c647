"""Jobs for a test's gate, started through its state directory as another process would."""

import base64
from dataclasses import dataclass

from exitgate.jobs.manager import JobManager
from exitgate.jobs.store.opening import open_store
from exitgate.policy.loader import load_policy


@dataclass
class StartedJob:
    id: str
    client: str
    token: str
    placeholders: dict

    @property
    def login(self):
        """For curl."""
        return ["-U", f"{self.client}:{self.token}"]

    @property
    def header(self):
        return f"Proxy-Authorization: Basic {base64.b64encode(self.login[1].encode()).decode()}\r\n"


class GateJobs:
    def __init__(self, gate, shared=None):
        self._gate = gate
        self.store = open_store(gate.state, shared)
        self.manager = JobManager(self.store, gate.state.placeholder_key())
        self.revoke = self.manager.revoke

    def start(self, client="fixer", *, ttl=None, labels=None, secrets=None, **params):
        policy = load_policy(self._gate.policy_file)
        new = self.manager.start(
            policy, client, params=params, ttl=ttl, labels=labels or {}, secrets=secrets or {}
        )
        return StartedJob(new.job.id, client, new.token, new.placeholders)

    def close(self):
        self.store.close()
