"""Docker, and a base image made of this machine's own programs, so that no registry is needed."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
WHEELS = ROOT / ".tools/wheels"
BASE, GATE, AGENT = (f"exitgate-test-{name}" for name in ("base", "gate", "agent"))
PROGRAMS = """
    sh bash cat chown curl cut env git grep head id install ln ls mkdir mv nft rm sed sleep stty tail
    touch tr true wc
""".split()  # noqa: SIM905


def docker(*arguments, check=True, **options):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip() if check else done


def inspect(name):
    return json.loads(docker("inspect", name))[0]


def start_engine(directory):
    """Gives the process, or the reason why it did not start."""
    settings = {
        "data-root": str(directory / "data"),
        "deprecated-key-path": str(directory / "key.json"),
        "cgroup-parent": "exitgate-test",
    }
    if " 20." not in subprocess.check_output(["dockerd", "--version"], text=True):
        del settings["deprecated-key-path"]
    (directory / "daemon.json").write_text(json.dumps(settings))
    with (directory / "log").open("w") as log:
        engine = subprocess.Popen(
            ["dockerd", "--config-file", directory / "daemon.json"], stdout=log, stderr=log
        )
    for _ in range(300):
        if docker("version", check=False).returncode == 0:
            return engine
        if engine.poll() is not None:
            break
        time.sleep(0.1)
    engine.kill()
    return (directory / "log").read_text().strip().splitlines()[-1]


def make_base():
    python = Path(os.path.realpath(sys.executable))
    library = Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))
    git_core = Path(subprocess.check_output(["git", "--exec-path"], text=True).strip())
    programs = [Path(shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin")) for name in PROGRAMS]
    programs += [python, git_core / "git-remote-http", git_core / "git-remote-https"]
    linked = subprocess.run(
        ["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    libraries = set(re.findall(r"(/\S+) \(0x", linked.stdout))
    libraries |= {
        str(Path(each).with_name(name))
        for each in libraries
        for name in (
            "libpthread.so.0",
            "libdl.so.2",
            "librt.so.1",
            "libstdc++.so.6",
            "libgcc_s.so.1",
            "libutil.so.1",
        )
    }
    libraries |= {"/etc/protocols"}

    def wanted(entry):
        unwanted = {"site-packages", "test", "__pycache__"} & set(Path(entry.name).parts)
        return None if unwanted or entry.name.endswith(".a") else entry

    command = ["docker", "import", "--change", "ENV PATH=/usr/bin:/usr/sbin:/bin", "-", BASE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importing:
        with tarfile.open(fileobj=importing.stdin, mode="w|", dereference=True) as archive:
            for path in {*map(str, programs), *filter(os.path.exists, libraries)}:
                archive.add(path)
            archive.add(library, filter=wanted)
            _entry(archive, "tmp", tarfile.DIRTYPE, mode=0o1777)
            _entry(archive, "bin/sh", tarfile.SYMTYPE, linkname=str(programs[0]))
            _entry(archive, "usr/bin/python3", tarfile.SYMTYPE, linkname=str(python))
        importing.stdin.close()
    assert importing.returncode == 0


def _entry(archive, name, kind, **settings):
    entry = tarfile.TarInfo(name).replace(**settings)
    entry.type = kind
    archive.addfile(entry)


def add_to_base(tag, programs, context):
    """An image with more of this machine's programs, in /usr/bin, and their libraries."""
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for directory, files in (("bin", programs), ("lib", set(re.findall(r"=> (/\S+)", linked)))):
        (context / directory).mkdir(parents=True)
        for file in files:
            shutil.copy(file, context / directory)
    (context / "Dockerfile").write_text(f"FROM {BASE}\nCOPY bin /usr/bin\nCOPY lib /usr/lib\n")
    docker("build", "--network=none", "-t", tag, context)


def copy_of_checkout(directory):
    """The files that git knows or would add, as they are now."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")):
        if os.path.lexists(ROOT / name):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    return directory


def build_images(context):
    shutil.copytree(WHEELS, context / "wheels")
    settings = [f"BASE={BASE}", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/source/wheels"]
    for target, tag in (("gate", GATE), ("agent", AGENT)):
        arguments = [f"--build-arg={setting}" for setting in settings]
        docker(
            "build",
            "--network=none",
            *arguments,
            "-f",
            "deploy/Dockerfile",
            "--target",
            target,
            "-t",
            tag,
            ".",
            cwd=context,
        )
