"""Runs an agent once for each repository, as a job at a gate that serves policies/examples/jobs.yaml.

    USER_TOKEN=... python orchestrator.py POLICY PROXY AGENT REPOSITORY...

A real one starts a container with `job.env`, on a network where it reaches only the gate.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import exitgate

policy, proxy, agent, *repositories = sys.argv[1:]
jobs = exitgate.Jobs(policy)


def fix(repository: str) -> str:
    with jobs.start(
        "fixer",
        params={"repo": repository},
        secrets={"USER_TOKEN": os.environ["USER_TOKEN"]},
        labels={"user": os.environ["USER"]},
        ttl="30m",
        proxy=proxy,
    ) as job:  # It is revoked at the end, however that comes.
        done = subprocess.run([agent, repository, job.id], env={"PATH": os.environ["PATH"], **job.env})
    return f"{job.id} {repository} {done.returncode}"


with ThreadPoolExecutor(8) as pool:
    for line in pool.map(fix, repositories):
        print(line)
