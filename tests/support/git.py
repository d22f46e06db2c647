"""`git http-backend` behind an origin, with one repository, /acme/app.git."""

import os
import subprocess

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]


def git(*arguments, env=None, check=True):
    env = (env or {"PATH": os.environ["PATH"]}) | ISOLATED
    command = ["git", *IDENTITY, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=check)


def serve_git(origin, root, login=None):
    """Returns the bare repository, whose `main` holds a README. With `login`, every request needs it."""
    bare, seed = root / "acme/app.git", root / "seed"
    git("init", "-q", "-b", "main", seed)
    (seed / "README").write_text("hello\n")
    git("-C", seed, "add", ".")
    git("-C", seed, "commit", "-qm", "Begin")
    git("clone", "-q", "--bare", seed, bare)

    def backend(handler):
        seen = handler.seen
        if login and not (seen.header("authorization") and seen.login == login):
            handler.reply(b"who are you?", 401, {"WWW-Authenticate": 'Basic realm="git"'})
            return
        path, _, query = seen.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": seen.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": seen.header("content-type") or "",
            "HTTP_CONTENT_ENCODING": seen.header("content-encoding") or "",
            "GIT_PROTOCOL": seen.header("git-protocol") or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], env=env | ISOLATED, input=seen.body, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        handler.reply(body, int(fields.pop("Status", "200").split()[0]), fields)

    origin.default = backend
    return bare
