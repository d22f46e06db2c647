"""`exitgate run --image`, against a real engine."""

import hashlib
import json
import os
import signal
import subprocess
import termios

import pytest

import exitgate
from demo.agent import REPORT
from tests.containers.engine import AGENT, BASE, GATE, ROOT, docker, inspect
from tests.containers.world import AGENT_COMMAND, BASE_URL, SECRETS, assert_demo_worked
from tests.sandbox.box import POLICY, SECRET, wait_until
from tests.sandbox.test_ceiling_in_a_run import CEILING
from tests.sandbox.test_profile import PROFILE
from tests.support.gate import write_policy

IMAGE = ("--image", BASE)


def ours():
    return docker("ps", "--all", "--quiet", "--filter", "label=exitgate").split()


@pytest.fixture(autouse=True)
def with_docker(base, box):
    box.env |= {name: value for name, value in os.environ.items() if name == "PATH" or "DOCKER" in name}
    yield
    box.close()
    wait_until(lambda: not ours())


def started(box, script, *flags):
    process = box.start(*IMAGE, *flags, "--", "sh", "-c", script)
    assert process.stdout.readline() == "up\n", process.stderr.read()
    return process


def test_the_demo_runs_and_nothing_gets_round_the_gate(box, world):
    for name, text in world.policy_files.items():
        box.write(name, text)
    box.write("inside.sh", (ROOT / "tests/containers/inside.sh").read_text())
    box.env |= SECRETS
    flags = ("--image", AGENT, "-p", "policy.yaml", "--env", BASE_URL)
    output = box.sh("sh inside.sh 8443 && exitgate doctor --inside", *flags)
    assert "ok   routes: there are none" in output
    done = box.run(*flags, "--", *AGENT_COMMAND)
    assert done.returncode == 0, done.stderr
    assert_demo_worked(output + done.stderr, (box.work / REPORT).read_bytes())
    assert box.run(*flags, "--", *world.escape("confined")).stdout == "tried\n"
    world.assert_never_heard("confined")


@pytest.mark.parametrize("relay", [(), ("--relay-image", GATE)])
def test_bodies_pass_whole_with_or_without_the_proxy_variables(box, images, origin, tmp_path_factory, relay):
    body = os.urandom(20 << 20)
    origin.default = lambda handler: handler.reply(body)
    (box.work / "up").write_bytes(body)
    policy = write_policy(
        tmp_path_factory.mktemp("p"), {"api": origin.service("api.test", secrets=["TOKEN"])}
    )
    curl = 'curl -fsS -H "Authorization: Bearer $TOKEN" -T up https://api.test/'
    box.sh(f"{curl} -o a & {curl} --noproxy '*' -o b; wait", *IMAGE, *relay, "-p", policy)
    assert (box.work / "a").read_bytes() == (box.work / "b").read_bytes() == body
    assert [seen.sha256 for seen in origin.seen] == [hashlib.sha256(body).hexdigest()] * 2
    assert [record["secrets"] for record in box.requests()] == [["TOKEN"]] * 2


def test_no_secret_is_in_an_argument_or_an_inspection_and_there_are_no_privileges(box, tmp_path):
    box.write("policy.yaml", POLICY)
    proxies = {f"{kind}Proxy": "http://u:pw-1@p.test" for kind in ("all", "ftp", "http", "https", "no")}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": proxies}}))
    box.env["DOCKER_CONFIG"] = str(tmp_path)
    script = "cat /proc/self/status /proc/*/environ >seen; echo up; sleep 60"
    launcher = started(box, script, "-p", "policy.yaml")
    clients = subprocess.check_output(["ps", "-ww", "-o", "args", "--ppid", str(launcher.pid)], text=True)
    assert clients.count("docker run") == 2
    containers = [inspect(name) for name in ours()]
    seen = (box.work / "seen").read_text()
    everything = json.dumps(containers) + seen + clients
    assert SECRET not in everything and "TOKEN=exitgate_" in seen
    assert "pw-1" not in everything and "HTTPS_PROXY=http://127.77.0.1" in seen
    assert "CapBnd:\t0000000000000000" in seen and "NoNewPrivs:\t1" in seen
    assert sorted(c["HostConfig"]["NetworkMode"].partition(":")[0] for c in containers) == [
        "container",
        "none",
    ]


def test_what_is_the_gates_stays_out_of_reach(box):
    box.git("init", "-q")
    box.write("secret.txt", SECRET)
    box.write('conf, "x"/policy.yaml', POLICY.replace("env: REAL_TOKEN", "file: ../secret.txt"))
    attempts = {
        "work": "touch new && touch $HOME/x /tmp/x && git add new",
        "secret": f"grep -r {SECRET[:9]} .",
        "state": "ls st/ca.key",
        "log": "grep -q . log.jsonl",
        "policy": "echo >> conf*/policy.yaml",
        "move": "mv conf* other",
        "hooks": "touch .git/hooks/pre-commit",
        "git": "mv .git old",
        "relay": "ls /proc/1/root/ || cat /proc/1/fd/0",
    }
    flags = (*IMAGE, "-p", 'conf, "x"/policy.yaml', "--state", "st", "--audit", "log.jsonl")
    assert box.succeeding(attempts, *flags) == {"work"}
    assert list((box.work / "st/runs").iterdir()) == []


def test_an_agent_gets_its_home_its_history_and_its_shadows(box):
    box.git("init", "-q")
    box.write("sub/.env", f"KEY={SECRET}\n")
    box.write(".tool/trees/old")
    box.write(box.home / ".config/exitgate/agents/tool.yaml", PROFILE)
    box.write(box.home / ".tool/RULES.md", "rules\n")
    box.write(box.home / ".tool/login.json", json.dumps({"token": SECRET + "-login", "other": "private"}))
    script = f"""cat ~/.tool/RULES.md ~/.tool/history ~/.tool/sessions/*; grep -c $LOGIN ~/.tool/login.json
        grep -rs -e private -e {SECRET[:9]} ~ .env; echo h >> ~/.tool/history; echo s > ~/.tool/sessions/one
        touch ~/.tool/new ../.tool/hooks ../.tool/trees/new ../.vscode/tasks.json ../work"""
    flags = (*IMAGE, "--agent", "tool", "--rw", "../.tool/trees")
    outputs = [box.sh(script, *flags, cwd=box.work / "sub") for _ in range(2)]
    assert outputs == ["rules\n1\n", "rules\nh\ns\n1\n"]
    left = {path.name for path in box.work.rglob("*") if ".git" not in path.parts}
    assert left == {"sub", ".env", ".tool", "trees", "old", "new", "work"}
    assert list((box.state / "runs").iterdir()) == []


def test_git_has_the_users_settings_and_says_that_its_config_is_read_only(box):
    box.write(box.home / ".gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    box.write(box.home / ".config/git/ignore", "ignored\n")
    box.git("init", "-q")
    for branch in ("other", "main"):
        box.git("checkout", "-qB", branch)
        box.write("src/key", branch)
        box.git("add", "-A")
        box.git("commit", "-qm", branch)
    box.git("worktree", "add", "-q", box.root / "beside")
    box.git("config", "commit.gpgSign", "true")
    box.git("remote", "add", "origin", "https://hunter2@git.test/a")
    script = """git checkout -q other; touch new ignored; git add -A; git commit -qm x; git worktree prune
        git show --format=%an --name-only; git remote get-url origin; ! git config a.b c"""
    result = box.run(*IMAGE, "--repo", "--hide", "key", "sh", "-ec", script, cwd=box.work / "src")
    assert (result.returncode, result.stdout.split()) == (0, ["A", "src/new", "https://git.test/a"])
    assert "--image cannot mount a private copy" in result.stderr and "not signed" in result.stderr
    assert box.git("status", "--porcelain") == " M src/key\n"
    assert box.git("status", "--porcelain", cwd=box.root / "beside") == ""


def test_a_mount_below_a_read_only_one_is_read_only_too(box):
    if not os.environ.get("OWN_NAMESPACES"):
        pytest.skip("it mounts a file system, which it does only in namespaces of its own")
    (disk := box.work / "data/a disk").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
    try:
        (disk / "file").write_text("text")
        attempts = {"read": "grep text data/*/file", "write": "touch data/*/file"}
        assert box.succeeding(attempts, *IMAGE, "--ro", "data") == {"read"}
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_an_images_own_settings_change_nothing_and_the_user_has_an_account(box):
    settings = ["USER app", "VOLUME /data", "STOPSIGNAL SIGQUIT", "WORKDIR /app", 'ENTRYPOINT ["none"]']
    settings.append("ENV HOME=/app https_proxy=http://p.test")
    docker("build", "--tag", image := f"{BASE}-settings", "-", input="\n".join([f"FROM {BASE}", *settings]))
    volumes = docker("volume", "ls", "--quiet")
    script = "trap 'exit 3' TERM; echo up; id -un; id -gn; bash -c 'echo ~sandbox $HOME $PWD $https_proxy'"
    process = box.start("--image", image, "--", "sh", "-c", f"{script}; sleep 60 & wait")
    said = " ".join(process.stdout.readline() for _ in range(4)).split()
    process.terminate()
    assert process.wait(30) == 3
    home = "/home/sandbox"
    assert said == ["up", "sandbox", "sandbox", home, home, str(box.work), "http://127.77.0.1:61977"]
    wait_until(lambda: docker("volume", "ls", "--quiet") == volumes)
    docker("rmi", image)


def test_replacing_the_policy_from_outside_ends_the_run(box):
    box.write("policy.yaml", POLICY)
    process = started(box, "echo up; sleep 60", "-p", "policy.yaml")
    box.write("new.yaml", POLICY).rename(box.work / "policy.yaml")
    assert process.wait(30) == 125 and "was replaced" in process.stderr.read()


def test_what_docker_cannot_protect_is_refused(box):
    box.write("real.yaml", POLICY)
    (box.work / "link.yaml").symlink_to("real.yaml")
    done = box.run(*IMAGE, "-p", "link.yaml", "--", "true")
    assert done.returncode == 125 and "symbolic link" in done.stderr
    (box.work / "REAL.YAML").symlink_to("real.yaml")
    done = box.run(*IMAGE, "-p", "real.yaml", "--", "true")
    assert done.returncode == 125 and "ignores letter case" in done.stderr


def test_streams_and_exit_codes(box):
    script = 'cat; echo "$LINES_" >&2; sleep 60 & exit 7'
    done = box.run(*IMAGE, "--env", "LINES_=a\nb", "--", "sh", "-c", script, input="in")
    assert (done.returncode, done.stdout) == (7, "in") and done.stderr.startswith("a\nb\n")
    assert box.run(*IMAGE, "--", "sh", "-c", "kill -TERM $$").returncode == 143
    assert box.run(*IMAGE, "--", "no-such-command").returncode == 127
    assert ours() == []
    box.env["DOCKER_HOST"] = f"unix://{box.root}/none.sock"
    done = box.run(*IMAGE, "--", "true")
    assert done.returncode == 125 and "none.sock" in done.stderr


def test_a_signal_reaches_the_command_and_one_that_ignores_it_is_killed(box):
    process = started(box, "trap 'echo tidied; exit 3' TERM; echo up; sleep 60 & wait")
    process.terminate()
    assert (process.wait(30), process.stdout.read()) == (3, "tidied\n")
    process = started(box, "trap '' TERM; echo up; sleep 60", "--grace", "0.1")
    process.terminate()
    assert (process.wait(30), ours()) == (137, [])


def test_nothing_outlives_a_launcher_that_is_killed(box):
    started(box, "trap '' TERM HUP; echo up; sleep 600").send_signal(signal.SIGKILL)
    wait_until(lambda: not ours())
    box.sh("true", *IMAGE)
    assert list((box.state / "runs").iterdir()) == []


def test_the_terminal_works_and_so_does_the_question(user, origin, tmp_path_factory):
    policy = write_policy(tmp_path_factory.mktemp("p"), {"api": origin.service("api.test", ask="all")})
    process = user.start(*IMAGE, "-p", policy, "--env", "PS1=inside> ", "--", "bash", "--norc")
    user.sees("inside> ")
    user.type("until stty size | grep ^31; do sleep 0.05; done; sh -c 'echo u$0; exec sleep 60' p\r")
    user.sees("31 97\r\nup")
    user.type("\x03")
    user.sees("inside> ")
    user.type("echo wait$?; until stty size | grep ^40; do sleep 0.05; done\r")
    user.sees("wait130")
    termios.tcsetwinsize(user.master, (40, 120))
    user.sees("40 120")
    user.type("curl -fsS https://api.test/; exit 5\r")
    user.type(f"{user.is_asked()[1]}\r")
    user.sees("the log is")
    assert (process.wait(30), len(origin.seen), user.restored) == (5, 1, True)


def test_the_users_mirrors_and_the_browsers_trust_come_in_and_the_users_programs_do_not(box):
    box.write(box.home / ".cargo/config.toml", "[registries.a]\nindex = 'https://u:hunter2@m.test/'")
    box.write(box.home / ".bundle/config", "BUNDLE_MIRROR__ALL: https://u:hunter2@m.test/")
    box.write(box.home / ".local/bin/mine", "#!/bin/sh", 0o755)
    box.env |= {"GOPROXY": "https://m.test/", "PATH": f"{box.home}/.local/bin:{box.env['PATH']}"}
    attempts = {
        "system-wide": "grep https://m.test/ /.cargo/config.toml",
        "in the home": "cd ~/.bundle && grep https://m.test/ config && echo >> config && touch other",
        "variables": "test $GOPROXY = https://m.test/ -a $YARN_HTTPS_PROXY = $HTTPS_PROXY",
        "browsers": "cat /etc/chromium/policies/managed/exitgate.json /etc/firefox/policies/policies.json",
        "programs": f"ls {box.home}/.local/bin/mine",
    }
    assert box.succeeding(attempts, *IMAGE) == attempts.keys() - {"programs"}


def test_a_run_is_a_job_with_neither_its_token_nor_its_secret_inside(box, origin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("p")
    services = {"api": origin.service("api.test", allow=["/${repo}/${job}"], secrets=["TOKEN"])}
    clients = {"fixer": {"services": ["api"], "jobs": {"params": ["repo"]}}}
    policy = write_policy(directory, services, {"TOKEN": {"from_job": True}}, clients=clients)
    box.env["TOKEN"] = SECRET
    job = ("-p", policy, "--client", "fixer", "--param", "repo=app", "--secret", "TOKEN")
    url = "https://api.test/$EXITGATE_PARAM_REPO/$EXITGATE_JOB"
    inside = box.sh(f'curl -fso /dev/null -H "Authorization: Bearer $TOKEN" {url} && env', *IMAGE, *job)
    assert SECRET not in inside
    assert "exitgate_job_" not in inside
    assert [seen.header("authorization") for seen in origin.seen] == [f"Bearer {SECRET}"]
    assert exitgate.Jobs(state=box.state).list() == []


def test_a_ceiling_holds_and_cannot_be_touched(box):
    ceiling = box.write("ceiling.yaml", CEILING)
    box.write("unused.txt", SECRET)
    script = "echo >> ceiling.yaml; mv ceiling.yaml moved; cat unused.txt; curl -sS http://else.test/"
    flags = (*IMAGE, "--within", "ceiling.yaml", "--allow", "http://else.test", "--report-only")
    done = box.run(*flags, "--", "sh", "-c", script)
    assert "Refused by the ceiling" in done.stdout and SECRET not in done.stdout
    assert ceiling.read_text() == CEILING
