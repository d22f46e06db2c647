import yaml

from tests.support.gate import eventually

WAIT = "until curl -sf http://api.test/; do sleep 0.1; done"


def test_a_run_takes_a_saved_policy_but_none_that_names_a_file_within_its_reach(box, plain):
    policy, log = box.write("policy.yaml", "version: 1\n"), box.state / "audit.jsonl"
    process = box.start("-p", policy, "--", "sh", "-c", f"echo 'version: 1' > planted.yaml; {WAIT}")
    eventually(lambda: log.exists() and "host_not_allowed" in log.read_text())
    allowing = {"version": 1, "services": {"api": plain.service("http://api.test")}}
    policy.write_text(yaml.safe_dump(allowing | {"include": ["planted.yaml"]}))
    eventually(lambda: "the running sandbox can reach" in log.read_text())
    assert plain.seen == []
    policy.write_text(yaml.safe_dump(allowing))
    assert (process.communicate(timeout=30)[0], process.returncode) == ("ok", 0)
