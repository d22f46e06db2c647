"""Each client in docs/network.md, with no flags, in the sandbox: it works, and shows this when denied."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.gate import SECRET
from tests.support.git import serve_git
from tests.support.packages import npm_pages, python_pages, serve
from tests.support.upstream_proxy import CompanyProxy

PYTHON = shlex.quote(sys.executable)
UV = shlex.quote(str(Path(sys.executable).with_name("uv")))
FILES = {
    "get.js": """
        fetch(process.argv[2], {headers: {authorization: `Bearer ${process.env.TOKEN}`}})
          .then(reply => reply.text()).then(console.log)""",
    "with_urllib.py": """
import os, sys, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
print(urllib.request.urlopen(request).read().decode())""",
    "with_library.py": """
import importlib, os, sys
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
reply = importlib.import_module(sys.argv[1]).get(sys.argv[2], headers=headers)
reply.raise_for_status()
print(reply.text)""",
    "Get.java": """
        import java.net.URI;
        import java.net.http.*;
        public class Get {
            public static void main(String[] urls) throws Exception {
                for (String url : urls) {
                    var request = HttpRequest.newBuilder(URI.create(url))
                        .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
                    var text = HttpResponse.BodyHandlers.ofString();
                    System.out.println(HttpClient.newHttpClient().send(request, text).body());
                }
            }
        }""",
}
HEADER = '"Authorization: Bearer $TOKEN"'
PHRASE = "Forbidden (exitgate: host_not_allowed)"
BODY = "host_not_allowed: No service in the policy allows the host unlisted.test"


@pytest.fixture
def run(box, origin, policy_file):
    """Runs a script with $HOST allowed, and then with it unlisted. Gives what each printed."""
    serve(origin, python_pages() | npm_pages() | {"/page": "it works"})
    origin.routes["/private"] = lambda handler: handler.reply(
        b"it works" if handler.seen.header("authorization") == f"Bearer {SECRET}" else b"wrong token"
    )
    for name, text in FILES.items():
        box.write(name, text)
    elsewhere = {str(Path(found).parent) for name in ("node", "npm", "java") if (found := shutil.which(name))}
    box.env["PATH"] = ":".join([box.env["PATH"], *elsewhere])
    policy = policy_file({"api": origin.service("api.test", secrets=["TOKEN"])})

    def both(script):
        twice = (
            f"for HOST in api.test unlisted.test; do mkdir $HOST; (cd $HOST; {script}) 2>&1; echo ====; done"
        )
        allowed, denied, _ = box.sh(twice, "-p", policy).split("====")
        assert {(record["host"], record["verdict"]) for record in box.requests()} >= {
            ("api.test", "allow"),
            ("unlisted.test", "deny"),
        }
        return allowed, " ".join(denied.split())

    return both


CLIENTS = {
    "curl": (f"curl -sS -H {HEADER} https://$HOST/private", BODY),
    "curl --noproxy": (f"curl -sS --noproxy '*' -H {HEADER} https://$HOST/private", BODY),
    "curl --resolve": (
        f"curl -sS --noproxy '*' --resolve $HOST:443:127.77.0.1 -H {HEADER} https://$HOST/private",
        BODY,
    ),
    "wget": (f"wget -O- --header {HEADER} https://$HOST/private", PHRASE),
    "urllib": (f"{PYTHON} ../with_urllib.py https://$HOST/private", PHRASE),
    "requests": (f"{PYTHON} ../with_library.py requests https://$HOST/private", PHRASE),
    "httpx": (f"{PYTHON} ../with_library.py httpx https://$HOST/private", PHRASE),
    "node": ("node ../get.js https://$HOST/private", BODY),
    "java": ("java ../Get.java https://$HOST/private", BODY),
    "pip": (
        f"{PYTHON} -m pip install -t . -i https://$HOST/simple tiny && cat tiny.py",
        "No matching distribution",
    ),
    "uv": (
        f"{UV} pip install -p {PYTHON} --target . -i https://$HOST/simple tiny && cat tiny.py",
        "403 Forbidden",
    ),
    "chromium": ("chromium --headless --dump-dom https://$HOST/page", BODY),
    "npm": (
        "npm install --prefix . --registry https://$HOST tiny && node node_modules/tiny",
        f"exitgate: {BODY}",
    ),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_works_unchanged_and_shows_its_denial(run, client):
    script, shown = CLIENTS[client]
    allowed, denied = run(script)
    assert "it works" in allowed
    assert shown in denied


def test_git_clones_and_pushes_and_shows_its_denial(run, origin, tmp_path):
    bare = serve_git(origin, tmp_path / "git", login=f"bot:{SECRET}")
    commit = "git -c user.name=T -c user.email=t@example.test commit --allow-empty -m Change"
    _, denied = run(
        f"git clone https://bot:$TOKEN@$HOST/acme/app.git . && {commit} && git push origin HEAD:work"
    )
    assert (bare / "refs/heads/work").exists()
    assert f"remote: {BODY}" in denied


def test_private_opens_an_address_to_the_hosts_of_allow(box, plain):
    url = f"http://localhost:{plain.port}"
    refused = box.run("--allow", url, "--", "curl", "-sS", url)
    assert ("private_address" in refused.stdout, "pass --private" in refused.stderr) == (True, True)
    assert box.sh(f"curl -sS {url}", "--allow", url, "--private", "127.0.0.0/8") == "ok"
    assert box.run("--private", "127.0.0.0/8", "--", "true").returncode == 2


def test_run_goes_through_an_upstream_proxy_whose_login_stays_outside(box, keep, plain):
    proxy = keep(CompanyProxy(plain))
    box.env["EXITGATE_VIA"] = proxy.url
    shown = box.sh(
        "curl -sS http://api.test/; env; cat /proc/*/environ /proc/*/cmdline || true",
        "--allow",
        "http://api.test",
    )
    assert (shown[:2], "made%40up" in shown, proxy.asked) == ("ok", False, ["GET http://api.test/"])
