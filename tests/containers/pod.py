"""A pod's spec, run as a group of Docker containers with one network. It stands in for the kubelet."""

import os
import re

from tests.containers.engine import BASE, docker, inspect
from tests.support.gate import eventually

PROBE = "import sys, urllib.request as u; u.urlopen(sys.argv[1], timeout=2)"


def expand(text, variables):
    """As the kubelet does: `$$` is `$`, and a name that it does not know stays as it is written."""
    return re.sub(r"\$\$|\$\((.*?)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


def project(directory, files, source):
    """As the kubelet lays out a ConfigMap or a Secret: links into a directory that a second call swaps."""
    data = directory / f"..{os.urandom(4).hex()}"
    paths = {item["key"]: item["path"] for item in source.get("items", ())} or {key: key for key in files}
    for key, path in paths.items():
        (data / path).parent.mkdir(parents=True, exist_ok=True)
        (data / path).write_bytes(os.fsencode(files[key]))
        (data / path).chmod(source.get("defaultMode", 0o644))
    (directory / "..new").symlink_to(data.name)
    (directory / "..new").replace(directory / "..data")
    for entry in data.iterdir():
        if not (directory / entry.name).is_symlink():
            (directory / entry.name).symlink_to(f"..data/{entry.name}")


class Pod:
    def __init__(self, world, directory, spec, files, services=()):
        """`files` holds the content of each ConfigMap and Secret, by its name."""
        self.world, self.directory, self.spec, self.files = world, directory, spec, files
        self._pause = world.container(
            "--network", world.network, "--dns", world.address, BASE, "sleep", "900"
        )
        self.address = inspect(self._pause)["NetworkSettings"]["Networks"][world.network]["IPAddress"]
        self._services = dict(services)
        self.running = {}
        for volume in spec["volumes"]:
            (path := directory / volume["name"]).mkdir(parents=True)
            path.chmod(0o777)
            if source := volume.get("configMap") or volume.get("secret"):
                name = source.get("name") or source["secretName"]
                project(path, files[name], source)
        for container in spec.get("initContainers", ()):
            if container.get("restartPolicy") == "Always":
                self.start(container)
            else:
                self.run(container)

    def run(self, container, check=True):
        return docker("run", "--rm", *self._arguments(container), check=check)

    def start(self, container):
        self.running[container["name"]] = name = self.world.container(*self._arguments(container))
        probe = container["startupProbe"]["httpGet"]
        [port] = [each["containerPort"] for each in container["ports"] if each["name"] == probe["port"]]
        url = f"http://{self.address}:{port}{probe['path']}"

        def ready():
            assert inspect(name)["State"]["Running"], docker("logs", name, check=False).stderr
            from_outside = ("--rm", "--network", self.world.network, BASE, "python3", "-c", PROBE, url)
            return docker("run", *from_outside, check=False).returncode == 0

        eventually(ready, 60)

    def _arguments(self, container):
        variables = dict(self._services)
        for source in container.get("envFrom", ()):
            variables |= self.files[source["secretRef"]["name"]]

        for each in container.get("env", ()):
            if "valueFrom" in each:
                assert each["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}
            variables[each["name"]] = expand(each.get("value", self.address), variables)
        security = container["securityContext"]
        flags = ["--network", f"container:{self._pause}", "--no-healthcheck"]
        flags += ["--user", f"{security['runAsUser']}:{security.get('runAsGroup', 0)}"]
        flags += ["--read-only"] * security["readOnlyRootFilesystem"]
        flags += ["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"])
        flags += [f"--cap-{how}={name}" for how, names in security["capabilities"].items() for name in names]
        flags += [f"--env={name}={value}" for name, value in variables.items()]
        for mount in container.get("volumeMounts", ()):
            mode = "ro" if mount.get("readOnly") else "rw"
            flags += ["--volume", f"{self.directory / mount['name']}:{mount['mountPath']}:{mode}"]
        flags += ["--entrypoint="] * ("command" in container)
        words = [*container.get("command", ()), *container.get("args", ())]
        return [*flags, container["image"], *(expand(word, variables) for word in words)]
