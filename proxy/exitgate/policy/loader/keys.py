"""The shape of a policy file: its keys and their types. What the text in them means is checked elsewhere.

`shape` checks a file against these types, and `schema` derives the JSON Schema from them and their notes.
"""

from typing import Annotated, Any, Literal, Required, TypedDict

Texts = str | list[str]

_Env = Annotated[str, "The name of the gate's environment variable that holds the value."]
_File = Annotated[str, "The file that holds the value, relative to this one."]
_Dotenv = Annotated[str, "A .env file, relative to this one. `field` names the variable."]
_Version = Annotated[Literal[1], "The version of the format."]
_Command = Annotated[list[str], "A program that prints the value, and its arguments. There is no shell."]
_Field = Annotated[str, "A variable of `dotenv`, or a string of a JSON object, as in token or auth.token."]
_SourceCa = Annotated[str, "PEM certificates trusted for this server, in place of the system's roots."]
_SOURCE_KEYS = ("env", "file", "dotenv", "command", "vault", "oauth2", "github_app", "from_job")


class SourceModel(TypedDict, total=False):
    env: _Env
    file: _File


class LocalKeyModel(SourceModel, total=False):
    dotenv: _Dotenv
    command: _Command
    field: _Field


class VaultModel(TypedDict, total=False):
    url: Required[Annotated[str, "The server, as in https://vault.corp.example:8200."]]
    mount: Annotated[str, "Where the KV version 2 engine is mounted. By default, secret."]
    path: Required[Annotated[str, "The secret's path below the mount."]]
    token: Required[Annotated[LocalKeyModel, "Where the gate reads its Vault token."]]
    namespace: Annotated[str, "The Vault namespace."]
    ca_file: _SourceCa


_Vault = Annotated[VaultModel, "A secret in Vault's KV version 2 engine. It needs a `field`."]


class KeyModel(LocalKeyModel, total=False):
    vault: _Vault


class OAuth2Model(TypedDict, total=False):
    token_url: Required[Annotated[str, "The token endpoint."]]
    client_id: Required[Annotated[str, "The client's ID."]]
    client_secret: Required[Annotated[KeyModel, "Where the gate reads the client's secret."]]
    scopes: Annotated[Texts, "The scopes to ask for."]
    audience: Annotated[str, "The audience to ask for, where the server wants one."]
    client_auth: Annotated[Literal["basic", "body"], "How the ID and secret are sent. By default, basic."]
    ca_file: _SourceCa


class GitHubAppModel(TypedDict, total=False):
    app_id: Required[Annotated[str, "The app's ID, or its client ID."]]
    installation_id: Required[Annotated[int, "The number of the app's installation."]]
    private_key: Required[Annotated[KeyModel, "Where the gate reads the app's PEM key."]]
    repositories: Required[Annotated[Texts, "The token's repositories, with no owner. ${NAME} is a param."]]
    permissions: Required[
        Annotated[dict[str, Literal["read", "write", "admin"]], "What it may do, as in {contents: read}."]
    ]
    api_url: Annotated[str, "The API of a GitHub Enterprise Server, as in https://git.corp.example/api/v3."]
    ca_file: _SourceCa


SecretModel = TypedDict(
    "SecretModel",
    {
        "env": _Env,
        "file": _File,
        "dotenv": _Dotenv,
        "command": _Command,
        "vault": _Vault,
        "oauth2": Annotated[OAuth2Model, "A token minted with OAuth 2 client credentials."],
        "github_app": Annotated[GitHubAppModel, "An installation token minted as a GitHub App."],
        "from_job": Annotated[bool, "Each job is given a value of its own when it starts."],
        "field": _Field,
        "or": Annotated[list[LocalKeyModel], "More sources. The first that is there at the start is used."],
        "optional": Annotated[bool, "If no source is there, leave it out, with the services that need it."],
        "ttl": Annotated[str, "The longest that a fetched value is used, as in 30s, 5m or 1h."],
        "in": Annotated[
            Texts,
            "Where the placeholder is replaced: header:NAME, query:NAME, path, body:FIELD, message:FIELD.",
        ],
        "prefix": Annotated[str, "How the placeholder starts, for clients that check a token's shape."],
        "length": Annotated[int, "The placeholder's length, prefix included."],
        "placeholder": Annotated[str, "A fixed placeholder. Not with `prefix`, `length` or `clients`."],
        "jwt": Annotated[str, "A JSON object of claims. The placeholder is then a JWT that holds them."],
        "expires_field": Annotated[str, "The field of the same file in which `capture` keeps the expiry."],
        "refreshed_field": Annotated[str, "The field of the same file in which `capture` notes the time."],
    },
    total=False,
)


class PresetServiceModel(TypedDict, total=False):
    hosts: Annotated[
        Texts,
        'a.example, a.example:8443, http://a.example, "*.a.example", "api-*.a.example" or 10.1.0.0/16:8443.',
    ]
    allow: Annotated[Texts, "What may pass: `all`, `read` or `[METHOD[,METHOD]] /path`, with * and **."]
    ask: Annotated[Texts, "Rules for requests that need a person's approval. They win over `allow`."]
    deny: Annotated[Texts, "Rules for requests that are refused, whatever any service allows."]
    quiet: Annotated[Texts, "Rules for requests whose denial is expected: summaries only count it."]
    other_credentials: Annotated[Texts, "Rules for requests that may carry a credential of their own."]
    encoded_slash: Annotated[Literal["literal"], "The origin keeps %2f inside a segment, as GitLab does."]


class CaptureModel(TypedDict, total=False):
    access_token: Required[Annotated[str, "The secret that this field of the reply is written back to."]]
    refresh_token: Required[Annotated[str, "Likewise. It is also the secret that the request must carry."]]
    id_token: Annotated[str, "Likewise."]
    other_fields: Annotated[Texts, "More fields that a refresh may have, which do not change the grant."]
    client_id: Annotated[str, "The only client_id that a refresh may name."]
    scope: Annotated[str, "Scopes that a refresh may not leave out, with spaces between them."]
    lock: Annotated[str, "A directory that the login's own program makes beside the file, as its lock."]


class ServiceModel(PresetServiceModel, total=False):
    preset: Annotated[str, "NAME@VERSION. The service's `hosts` replace the preset's, and its rules add."]
    secrets: Annotated[Texts, "The secrets that may go on requests that this service allows or asks for."]
    inject: Annotated[dict[str, str], 'Headers for clients that send none, as in X-Key: "{SECRET}".']
    capture: Annotated[dict[str, CaptureModel], "By POST /path: a login's refresh, to write back."]
    private: Annotated[Texts, "Non-public addresses and ranges that the hosts may resolve to."]
    ca_file: Annotated[str, "PEM certificates trusted for these hosts, beside the system's roots."]
    connect_to: Annotated[str, "HOST:PORT to dial in place of the host."]
    tcp: Annotated[bool, "Relay raw tunnels to these HOST:PORT entries, without inspection."]
    rate: Annotated[str, "The most requests in a period, as in 100/min, 5/s, 1000/hour or 5000/day."]
    max_upload: Annotated[str, "The largest body of a request, as in 1MB, 512kB, 1MiB or 0."]
    scan: Annotated[Literal["log", "redact", "deny"], "What to do about a key that is found in a request."]
    expires: Annotated[str, "The last day on which the service holds, in UTC, as in 2030-12-31; or a time."]


class JobBudgetModel(TypedDict, total=False):
    requests: Annotated[int, "The most requests that are let through."]
    upload: Annotated[str, "The most bytes in their bodies together, as in 50MB."]


class ClientBudgetModel(JobBudgetModel, total=False):
    per: Required[Annotated[Literal["hour", "day", "month"], "The period of the calendar, in UTC."]]


class JobsModel(TypedDict, total=False):
    params: Annotated[Texts, "What each job is given at its start. Rules name one as ${NAME}."]
    max_ttl: Annotated[str, "The longest life of a job, as in 30m or 2h. By default, 1h."]
    budget: Annotated[JobBudgetModel, "For each job, over its life."]


class ClientModel(TypedDict, total=False):
    token: Annotated[SourceModel, "Where the gate reads the password of this client's proxy credentials."]
    jobs: Annotated[JobsModel, "In place of `token`: each run gets a token of its own, for a time."]
    services: Required[Annotated[Texts, "The services that permit its requests and give it secrets."]]
    budget: Annotated[ClientBudgetModel, "For all of this client's traffic, in each period."]


class ExpectationModel(TypedDict, total=False):
    request: Required[Annotated[str, "METHOD URL, or CONNECT HOST:PORT for a raw tunnel."]]
    expect: Required[Annotated[Literal["allow", "ask", "deny"], "The verdict."]]
    client: Annotated[str, "The client that makes the request."]
    params: Annotated[dict[str, str], "Those of the client's job, as in {repo: app}. `job` is its id."]
    service: Annotated[str, "The deciding service."]
    secrets: Annotated[Texts, "Exactly the secrets that may go on the request."]
    quiet: Annotated[bool, "Whether it is a denial that summaries only count."]
    reason: Annotated[
        Literal[
            "unknown_client",
            "bad_request",
            "denied_by_rule",
            "host_not_allowed",
            "request_not_allowed",
            "secret_not_allowed",
            "foreign_credential",
            "private_address",
        ],
        "The reason for a denial.",
    ]


class SandboxModel(TypedDict, total=False):
    env: Annotated[dict[str, str], "Variables to set. One with no value is passed in, if it is set."]
    ro: Annotated[Texts, "Paths to mount read-only. Relative ones start at the working directory."]
    rw: Annotated[Texts, "Paths to mount writable."]
    home: Annotated[str, "A directory to be the command's home, kept between runs."]
    hide: Annotated[Texts, 'Paths or patterns to keep from the command, as in "**/*.pem".']
    redact: Annotated[Texts, "Files to show with a placeholder in the place of each secret's value."]
    shadow: Annotated[Texts, "Paths to show as a writable copy, which is dropped at the end."]
    repo: Annotated[bool, "Mount the whole git repository, from a subdirectory or a linked worktree."]
    publish: Annotated[Texts, "Ports to show on the host's loopback, each PORT or HOST_PORT:PORT."]


class HomeFileModel(TypedDict, total=False):
    path: Required[Annotated[str, "A JSON, TOML or YAML file in the home. Items with one path are merged."]]
    keys: Annotated[Texts, "The only keys to take from the host's file, as in model or tui.theme."]
    set: Annotated[str, "A JSON object to merge in. It may have ${SECRET}, ${workdir} and ${project}."]
    claims: Annotated[dict[str, Texts], "By the key of a JWT in the host's file: claims for an unsigned one."]
    when: Annotated[str, "The secret without which this item is left out."]


class AgentModel(TypedDict, total=False):
    command: Annotated[list[str], "The agent's program, and its arguments."]
    install: Annotated[str, "What to tell a user who lacks the program."]
    login: Annotated[str, "What to tell a user who has none of the profile's secrets."]
    files: Annotated[list[HomeFileModel], "Settings and logins to generate in the sandbox's home."]
    copy: Annotated[Texts, "Files and directories to copy from the home, such as instructions."]
    managed: Annotated[Texts, "Absolute paths of an organisation's settings, read-only if they are there."]
    keep: Annotated[Texts, "Paths in the home to keep for each project. End a directory with /."]
    shadow: Annotated[Texts, "Paths to shadow in each directory from the working one to the project's top."]
    read_only: Annotated[Texts, "Directories below a shadow, where work would be lost. They need not exist."]


class ExtensionModel(TypedDict):
    allow: Annotated[Texts, "More rules for that service."]


class PolicyModel(TypedDict, total=False):
    version: Required[_Version]
    include: Annotated[Texts, "More policy files, relative to this one."]
    secrets: Annotated[dict[str, SecretModel], "By the name of the variable that holds the placeholder."]
    services: Annotated[dict[str, ServiceModel], "What may be reached, by name. All else is denied."]
    clients: Annotated[dict[str, ClientModel], "Who may use a shared gate, by proxy user name."]
    patterns: Annotated[dict[str, str], "By name: regular expressions that `scan` also looks for."]
    not_secrets: Annotated[Texts, "The fingerprints of false finds, which `scan` then lets pass."]
    sandbox: Annotated[SandboxModel, "What `exitgate run` mounts and passes in. Its flags add to this."]
    agent: Annotated[AgentModel, "In a profile for --agent: the program, and what its home needs."]
    extend: Annotated[dict[str, ExtensionModel], "For services of a profile, by name, where it is in use."]
    tests: Annotated[list[ExpectationModel], "Requests and their verdicts, which `exitgate check` runs."]


class HostOverrideModel(TypedDict, total=False):
    hosts: Required[Texts]
    deny: Texts
    other_credentials: Texts
    secrets: Literal["none"]


class PresetModel(TypedDict, total=False):
    version: Required[_Version]
    description: Required[str]
    service: Required[PresetServiceModel]
    per_host: list[HostOverrideModel]
    tests: list[ExpectationModel]


TRUE = ("true", "yes", "on")
FALSE = ("false", "no", "off")


def source_keys(model: Any) -> list[str]:
    """The keys of which a source with this shape has exactly one."""
    return [key for key in _SOURCE_KEYS if key in model.__annotations__]
