"""`serve --within`, with a store, a job and notifications."""

import shutil
import subprocess

import yaml

from tests.approvals.test_held import Person
from tests.notify.test_notifications import KEY, received, url_of
from tests.support.gate import ServedGate, eventually, write_policy
from tests.support.jobs import GateJobs
from tests.support.origin import Origin, tls_context
from tests.support.redis import RedisServer


def test_replicas_share_the_ceilings_rate_and_approvals_and_follow_its_edits(keep, tmp_path):
    origin = keep(Origin(tls_context("api.test", "slow.test")))
    store, receiver = keep(RedisServer(tmp_path / "store")), keep(Origin())
    ceiling, key = tmp_path / "ceiling.yaml", tmp_path / "key"
    key.write_text(KEY)

    def save(**more):
        services = {
            "api": origin.service("api.test", **more),
            "slow": origin.service("slow.test", rate="3/hour"),
        }
        ceiling.write_text(yaml.safe_dump({"version": 1, "services": services}))

    def replica(name):
        (tmp_path / name).mkdir()
        if name != "a":
            shutil.copytree(tmp_path / "a/state", tmp_path / name / "state", ignore=but_the_key)
        clients = {
            "fixer": {"services": [name], "jobs": {"max_ttl": "1h"}},
            "ci": {"services": [name], "token": {"env": "CI_TOKEN"}},
        }
        services = {name: origin.service("api.test", "slow.test", ask=["POST /**"])}
        flags = ["--within", ceiling, "--store", store.url, "--notify", url_of(receiver)]
        policy = write_policy(tmp_path / name, services, clients=clients)
        env = {"CI_TOKEN": "made-up-token"}
        return keep(ServedGate(policy, *map(str, flags), "--notify-secret-file", str(key), env=env))

    def but_the_key(directory, names):
        return set(names) - {"placeholder.key"}

    write_policy(tmp_path, {})  # For the origin's root, which the ceiling names too.
    save()
    a, b = replica("a"), replica("b")
    job = keep(GateJobs(a, store.address)).start()
    replies = [gate.curl(*job.login, "https://slow.test/") for gate in (a, b, a, b)]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]
    assert "slow (ceiling)" in replies[-1].text
    assert b.curl("-U", "ci:made-up-token", "https://slow.test/").status == 429

    person, post = keep(Person(a, "--store", store.url)), [*job.login, "-XPOST", "https://api.test/"]
    with subprocess.Popen(a.curl_command(*post), stdout=subprocess.DEVNULL):
        assert person.types("approve", person.sees()["id"], "--for", "1h").exit_code == 0
    assert a.curl(*post).status == 200
    save(max_upload="1MB")
    a.wait_for("policy")
    with subprocess.Popen(a.curl_command(*post), stdout=subprocess.DEVNULL):
        assert person.types("deny", person.sees()["id"]).exit_code == 0

    save(deny=["GET /**"])
    eventually(lambda: "Refused by the ceiling" in b.curl(*job.login, "https://api.test/").text)
    ceiling.write_text("[")
    eventually(lambda: any("ceiling.yaml" in str(notice) for notice in received(receiver)))
