"""The variables that a confined program gets, whatever confines it. None of them holds a real secret."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from exitgate.errors import UserError
from exitgate.policy.jobs import param_variable
from exitgate.policy.secrets import EnvSource, SecretSpec, chain

type SecretDetector = Callable[[str], str | None]
"""Returns the name of a secret whose real value is in the text, if there is one."""

DEFAULT_PROXY = "http://127.0.0.1:8080"
_PROXY_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),  # Yarn 2 and later read no others
)
_OWN_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"
_CA_VARIABLES = (
    "SSL_CERT_FILE",  # OpenSSL, Go, Ruby, httpx and uv
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
)
_BASICS = ("TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ")


def gate_variables(proxy_url: str, ca_path: str, placeholders: Mapping[str, str]) -> dict[str, str]:
    """All that a client needs in order to work through the gate. A secret's name wins over all others."""
    return {
        **dict.fromkeys(_PROXY_VARIABLES, proxy_url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), _OWN_HOSTS),
        **dict.fromkeys(_CA_VARIABLES, ca_path),
        **placeholders,
    }


def job_variables(job_id: str, params: Iterable[tuple[str, str]]) -> dict[str, str]:
    """How a job's command learns what `${job}` and its params stand for."""
    named = {param_variable(name): value for name, value in params}
    return {"EXITGATE_JOB": job_id, **named}


def basics(secret_in: SecretDetector) -> dict[str, str]:
    """The user's terminal type and locale."""
    return {
        name: value
        for name, value in os.environ.items()
        if (name in _BASICS or name.startswith("LC_")) and not secret_in(value)
    }


def requested(
    settings: Iterable[str], secrets: Mapping[str, SecretSpec], secret_in: SecretDetector
) -> dict[str, str]:
    """What `--env NAME[=VALUE]` asks for."""
    sources = ((source, spec.name) for spec in secrets.values() for source in chain(spec.source))
    reserved = {source.variable: name for source, name in sources if isinstance(source, EnvSource)}
    reserved |= {name: name for name in secrets}
    variables = {}
    for setting in settings:
        name, given, value = setting.partition("=")
        secret = secret_in(name)
        if secret:
            raise _would_leak("--env", secret)
        if not name:
            raise UserError("--env needs a name: write NAME or NAME=VALUE.")
        if name in reserved:
            raise UserError(
                f"--env {name}: that variable belongs to the secret {reserved[name]}. Leave it out: "
                f"the sandbox gets a placeholder in ${reserved[name]}."
            )
        if not given and name not in os.environ:
            raise UserError(f"--env {name}: that variable is not set. Export it, or write {name}=VALUE.")
        variables[name] = value if given else os.environ[name]
        secret = secret_in(variables[name])
        if secret:
            raise _would_leak(f"--env {name}", secret)
    return variables


def check_command(command: Sequence[str], secret_in: SecretDetector) -> None:
    for word in command:
        secret = secret_in(word)
        if secret:
            raise _would_leak("The command", secret)


def _would_leak(what: str, secret: str) -> UserError:
    return UserError(
        f"{what} holds the real value of the secret {secret}, which must stay outside the sandbox. "
        f"Let a shell inside expand the placeholder, as in: sh -c '... \"${secret}\"'"
    )
