"""Jobs at a real gate."""

from tests.support.gate import InProcessGate, eventually
from tests.support.jobs import GateJobs

URL = "https://api.test/"


def test_a_job_is_served_within_its_budget_until_it_is_revoked(keep, policy_file, origin):
    clients = {"fixer": {"services": ["api"], "jobs": {"budget": {"requests": 3, "upload": 10}}}}
    gate = keep(InProcessGate(policy_file({"api": origin.service("api.test", allow="all")}, clients=clients)))
    jobs = keep(GateJobs(gate))
    job = jobs.start()
    assert gate.curl(*job.login, URL, "-d", "123456").status == 200
    assert gate.curl(*job.login, URL, "-d", "123456").reason == "budget_exhausted"
    assert [gate.curl(*job.login, URL).status for _ in range(3)] == [200, 200, 402]
    assert jobs.revoke(job.id)
    eventually(lambda: gate.records("job_end"))
    assert "407" in gate.curl(*job.login, URL).stderr
    assert {record["job"] for record in gate.records()} == {job.id}
    assert gate.records()[-1]["reason"] == "unknown_client"
