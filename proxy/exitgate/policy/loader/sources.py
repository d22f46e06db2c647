"""Where a value comes from. One may have been pasted in a source's place, so no message quotes any text."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from exitgate.policy.hosts import is_loopback, normalise_host
from exitgate.policy.jobs import fill, names_in
from exitgate.policy.loader.document import Node, YamlMapping
from exitgate.policy.loader.files import PolicyFiles, beside, expand, with_variable
from exitgate.policy.loader.keys import (
    TRUE,
    GitHubAppModel,
    KeyModel,
    LocalKeyModel,
    OAuth2Model,
    VaultModel,
    source_keys,
)
from exitgate.policy.loader.problems import Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.quantities import parse_duration
from exitgate.policy.secrets import (
    VARIABLE,
    CommandSource,
    DotenvSource,
    EnvSource,
    FieldSource,
    FileSource,
    GitHubAppSource,
    JobSource,
    OAuth2Source,
    SecretSource,
    VaultSource,
)

_MAX_TTL = 24 * 3600
_PATH_STARTS = ("./", "../", "~/")
_LEVELS = ("read", "write", "admin")


class SourceReader:
    def __init__(self, files: PolicyFiles, problems: Problems) -> None:
        self._files = files
        self._problems = problems

    def read(self, node: Node, model: Any, what: str, name: str = "") -> SecretSource | None:
        """`node` has the shape of `model`, which says what sources there may be. `name` is a secret's."""
        kinds = source_keys(model)
        given = [kind for kind in kinds if kind in node]
        if len(given) != 1 or node[given[0]].value == "":
            choices = ", ".join(f"`{kind}`" for kind in kinds[:-1]) + f" or `{kinds[-1]}`"
            self._problems.add(node.key_position, f"{what} needs exactly one source: {choices}")
            return None
        readers: dict[str, Callable[[Node, int | None], SecretSource | None]] = {
            "env": self._env,
            "file": self._file,
            "command": self._command,
            "vault": self._vault,
            "oauth2": self._oauth2,
            "github_app": self._github_app,
        }
        kind = given[0]
        if kind == "from_job":
            return self._from_job(node)
        ttl, field = self._ttl(node, kind), self._field(node, kind)
        if kind == "dotenv":
            return self._dotenv(node[kind], field or name)
        source = readers[kind](node[kind], ttl)
        return FieldSource(source, field) if source and field else source

    def alternatives(self, node: Node, name: str) -> tuple[SecretSource, ...]:
        """The items of a secret's `or`."""
        items = [item for item in node.items() if self._has_shape(LocalKeyModel, item)]
        return tuple(filter(None, (self.read(item, LocalKeyModel, "each of `or`", name) for item in items)))

    def _ttl(self, node: Node, kind: str) -> int | None:
        text = node.text("ttl")
        if text is None:
            return None
        try:
            seconds = int(parse_duration(text, _MAX_TTL))
        except ValueError:
            seconds = 0
        if kind in ("env", "file", "dotenv"):
            self._report(node["ttl"], "`env` is read once and a file for each request: remove `ttl`")
        elif not seconds:
            self._report(node["ttl"], "`ttl` is a time from 1s to 24h, as in 30s, 5m or 1h")
        return seconds

    def _field(self, node: Node, kind: str) -> str | None:
        field = node.text("field")
        if kind == "vault" and not field:
            self._report(node[kind], "a Vault secret has keys: name one with `field`, beside `vault`")
        elif field is not None and kind in ("oauth2", "github_app"):
            self._report(node["field"], f"`{kind}` gives a token, which has no fields: remove `field`")
        elif field == "":
            self._report(node["field"], "`field` is empty: name one, or remove it")
        return field

    def _from_job(self, secret: Node) -> SecretSource:
        if (secret.text("from_job") or "").lower() not in TRUE:
            self._report(secret["from_job"], "`from_job` can only be true: or else name another source")
        for key in ("or", "optional", "field", "ttl"):
            if key in secret:
                message = f"every job is given this secret's value as it is, for its life: remove `{key}`"
                self._report(secret[key], message)
        return JobSource()

    def _env(self, node: Node, ttl: int | None) -> SecretSource | None:
        if re.fullmatch(VARIABLE, str(node.value)):
            return EnvSource(str(node.value))
        node.position.keep_private()
        self._problems.add(
            node.position, "`env` takes a variable's name, with no $ or braces, and not its value"
        )
        return None

    def _file(self, node: Node, ttl: int | None) -> SecretSource:
        return FileSource(beside(node.position, with_variable(str(node.value))))

    def _dotenv(self, node: Node, variable: str) -> SecretSource:
        if not variable:
            self._report(node, "name the file's variable with `field`, beside `dotenv`")
        return DotenvSource(beside(node.position, with_variable(str(node.value))), variable)

    def _command(self, node: Node, ttl: int | None) -> SecretSource | None:
        words = [
            item.value for item in node.items() if isinstance(item.value, str) and "\0" not in item.value
        ]
        if not words or not words[0] or len(words) < len(node.items()):
            self._report(
                node, "`command` is a program and its arguments, each of them text: [gh, auth, token]"
            )
            return None
        if "/" not in words[0] and len(words[0].split()) > 1:
            self._report(
                node, "no shell splits `command`: put commas between its words, as in [gh, auth, token]"
            )
        here = node.source.path.parent
        program = str(beside(node.position, words[0])) if "/" in words[0] else words[0]
        rest = (str(here / expand(word)) if word.startswith(_PATH_STARTS) else word for word in words[1:])
        return CommandSource((program, *rest), here, ttl)

    def _vault(self, node: Node, ttl: int | None) -> SecretSource | None:
        if not self._has_shape(VaultModel, node):
            return None
        token = self._key(node, "token", LocalKeyModel)
        if not token:
            return None
        segments = r"/?(?:(?!\.\.?(?:/|\Z))[^/\0]+(?:/|\Z))+"
        mount = self._matching(node, "mount", segments, "is a path, such as secret") or "secret"
        path = self._matching(node, "path", segments, "is a path below the mount, such as ci/github")
        namespace = self._matching(node, "namespace", r"[!-~]+", "is a path, such as admin/ci")
        url, ca_file = self._url(node, "url"), self._ca_file(node)
        return VaultSource(url, mount.strip("/"), path.strip("/"), token, namespace, ca_file, ttl)

    def _oauth2(self, node: Node, ttl: int | None) -> SecretSource | None:
        if not self._has_shape(OAuth2Model, node):
            return None
        secret = self._key(node, "client_secret", KeyModel)
        if not secret:
            return None
        return OAuth2Source(
            token_url=self._url(node, "token_url"),
            client_id=self._matching(node, "client_id", r"[ -~]+", "is a line of ASCII text"),
            client_secret=secret,
            scopes=tuple(scope for text, _ in node.texts("scopes") for scope in text.split()),
            audience=node.text("audience") or "",
            secret_in_body=(node.text("client_auth") or "").lower() == "body",
            ca_file=self._ca_file(node),
            ttl=ttl,
        )

    def _github_app(self, node: Node, ttl: int | None) -> SecretSource | None:
        if not self._has_shape(GitHubAppModel, node):
            return None
        key = self._key(node, "private_key", KeyModel)
        if not key:
            return None
        # GitHub reads an empty list as everything that the installation may do.
        for narrowing in ("repositories", "permissions"):
            if not node[narrowing].value:
                self._report(node[narrowing], f"`{narrowing}` is empty: name what the token needs")
        for name, mark in node.texts("repositories"):
            example = fill(name, tuple((param, "x") for param in names_in(name)))
            if not re.fullmatch(r"[A-Za-z0-9._-]+", example or ""):
                message = 'name each repository without its owner, as in [app, docs] or ["${repo}"]'
                self._problems.add(node.at(mark), message)
        levels = {name: str(level.value).lower() for name, level in node["permissions"].entries()}
        for name in (name for name in levels if levels[name] not in _LEVELS):
            self._report(node["permissions"][name], "a permission is `read`, `write` or `admin`")
        return GitHubAppSource(
            api_url=self._url(node, "api_url") if "api_url" in node else "https://api.github.com",
            app_id=self._matching(node, "app_id", r"[A-Za-z0-9._-]+", "is the app's ID or its client ID"),
            installation_id=self._matching(node, "installation_id", r"[0-9]+", "is a number"),
            private_key=key,
            repositories=tuple(sorted({name for name, _ in node.texts("repositories")})),
            permissions=tuple(sorted(levels.items())),
            ca_file=self._ca_file(node),
            ttl=ttl,
        )

    def _key(self, holder: Node, key: str, model: Any) -> SecretSource | None:
        node = holder[key]
        return self.read(node, model, f"`{key}`") if self._has_shape(model, node) else None

    def _has_shape(self, model: Any, node: Node) -> bool:
        if model in (KeyModel, LocalKeyModel):
            # Such as {pasted-value}, whose unknown key would be quoted.
            pasted = [node] if any(entry.value is None for _, entry in node.entries()) else []
        else:
            keys = node.keys() & {"token", "client_secret", "private_key"}
            pasted = [node[key] for key in keys if type(node[key].value) is not YamlMapping]
        for entry in pasted:
            entry.position.keep_private()
            self._report(entry, "a policy never holds a key's value: write {env: VARIABLE} or {file: PATH}")
        if not pasted and check_shape(model, node, self._problems):
            return True
        for _, entry in node.entries():
            entry.position.keep_private()
        return False

    def _matching(self, node: Node, key: str, pattern: str, rule: str) -> str:
        text = node.text(key)
        if text is None:
            return ""
        if not re.fullmatch(pattern, text.strip()):
            self._report(node[key], f"`{key}` {rule}")
        return text.strip()

    def _url(self, node: Node, key: str) -> str:
        url = (node.text(key) or "").strip()
        try:
            parts = urlsplit(url)
            name = parts.hostname or ""
            host = normalise_host(f"[{name}]" if ":" in name else name)
            plain = re.fullmatch(r"[!-~]+", url) and "@" not in parts.netloc and parts.port != 0
            valid = plain and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host)))
        except ValueError:
            valid = False
        if not valid:
            node[key].position.keep_private()
            self._report(node[key], f"`{key}` is an https:// URL with no login; http:// is only for loopback")
        return url

    def _ca_file(self, node: Node) -> Path | None:
        text = node.text("ca_file")
        return None if text is None else self._files.ca_file(text, node["ca_file"].position)

    def _report(self, node: Node, message: str) -> None:
        self._problems.add(node.key_position, message)
