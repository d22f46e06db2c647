"""Run by root: as_user.py UID PATH... -- COMMAND...

Runs the command as that user, in a mount namespace where the paths can be reached although a directory
above them is closed to others. No permission on the machine changes.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path


def main():
    split = sys.argv.index("--")
    uid, paths, command = int(sys.argv[1]), sys.argv[2:split], sys.argv[split + 1 :]
    workdir = Path.cwd()
    os.unshare(os.CLONE_NEWNS)
    mount("--make-rprivate", "/")
    os.umask(0o022)
    held = {Path(path).resolve(): os.open(path, os.O_PATH) for path in sorted(paths)}
    for path, descriptor in held.items():
        closed = [up for up in path.parents if up.exists() and not up.stat().st_mode & stat.S_IXOTH]
        if closed:
            mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", closed[-1])
        if not path.exists():
            path.mkdir(parents=True)
            mount("--no-canonicalize", "--bind", f"/proc/{os.getpid()}/fd/{descriptor}", path)
    os.chdir(workdir)
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    os.execv(command[0], command)


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


if __name__ == "__main__":
    main()
