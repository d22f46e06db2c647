"""The shape of a policy file: its keys and their types. What the text in them means is checked elsewhere.

`shape` checks a file against these types, and `schema` derives the JSON Schema from them and their notes.
"""

from typing import Annotated, Any, Literal, Required, TypedDict

Texts = str | list[str]

_Env = Annotated[str, "The gate's variable that holds the value."]
_File = Annotated[str, "The file that holds it."]
_Dotenv = Annotated[str, "The .env file that holds it."]
_Version = Annotated[Literal[1], "The format's version."]
_Command = Annotated[list[str], "A program that prints it, with arguments. No shell."]
_Field = Annotated[str, "The `dotenv` variable, or a JSON field, as in auth.token."]
_SourceCa = Annotated[str, "PEM certificates, replacing the system's."]
_SOURCE_KEYS = ("env", "file", "dotenv", "command", "vault", "oauth2", "github_app", "from_job")


class SourceModel(TypedDict, total=False):
    env: _Env
    file: _File


class LocalKeyModel(SourceModel, total=False):
    dotenv: _Dotenv
    command: _Command
    field: _Field


class VaultModel(TypedDict, total=False):
    url: Required[Annotated[str, "The server's URL."]]
    mount: Annotated[str, "The engine's mount. Default: secret."]
    path: Required[Annotated[str, "The path below the mount."]]
    token: Required[Annotated[LocalKeyModel, "The Vault token, perhaps with `field`."]]
    namespace: Annotated[str, "The Vault namespace."]
    ca_file: _SourceCa


_Vault = Annotated[VaultModel, "A Vault KV version 2 secret. Needs `field`."]


class KeyModel(LocalKeyModel, total=False):
    vault: _Vault


class OAuth2Model(TypedDict, total=False):
    token_url: Required[Annotated[str, "The token endpoint."]]
    client_id: Required[Annotated[str, "The client's ID."]]
    client_secret: Required[Annotated[KeyModel, "The client's secret, perhaps with `field`."]]
    scopes: Annotated[Texts, "Scopes to request."]
    audience: Annotated[str, "The audience to request."]
    client_auth: Annotated[Literal["basic", "body"], "How to authenticate. Default: basic."]
    ca_file: _SourceCa


class GitHubAppModel(TypedDict, total=False):
    app_id: Required[Annotated[str, "The app's ID or client ID."]]
    installation_id: Required[Annotated[int, "The installation's ID."]]
    private_key: Required[Annotated[KeyModel, "The app's PEM key, perhaps with `field`."]]
    repositories: Required[Annotated[Texts, "Names, without the owner. `${NAME}` is a param."]]
    permissions: Required[
        Annotated[dict[str, Literal["read", "write", "admin"]], "As in `{contents: read}`."]
    ]
    api_url: Annotated[
        str, "An Enterprise Server's API, as in `https://git.example/api/v3`. Default: github.com's."
    ]
    ca_file: _SourceCa


SecretModel = TypedDict(
    "SecretModel",
    {
        "env": _Env,
        "file": _File,
        "dotenv": _Dotenv,
        "command": _Command,
        "vault": _Vault,
        "oauth2": Annotated[OAuth2Model, "An OAuth 2 client-credentials token."],
        "github_app": Annotated[GitHubAppModel, "A GitHub App's installation token."],
        "from_job": Annotated[bool, "Each job supplies its own value."],
        "field": _Field,
        "or": Annotated[list[LocalKeyModel], "Fallbacks. The first source present at start-up is used."],
        "optional": Annotated[bool, "If absent, services that need it allow nothing."],
        "ttl": Annotated[
            str, "How long a fetched value lasts, 1s to 24h. Default: 5m, or a minted token's life."
        ],
        "in": Annotated[
            Texts,
            "Where it is injected: header:NAME, query:NAME, path, body:FIELD, message:FIELD. Default: "
            "credential headers.",
        ],
        "prefix": Annotated[str, "The placeholder's start, up to 64 characters. Default: `exitgate_`."],
        "length": Annotated[
            int, "Its length, up to 1,024, with 16 or more random characters. Default: prefix plus 32."
        ],
        "placeholder": Annotated[
            str, "A fixed placeholder, 8 to 1,024 characters. Not with `prefix`, `length` or `clients`."
        ],
        "jwt": Annotated[str, "JSON claims, making the placeholder a JWT."],
        "expires_field": Annotated[
            str, "The field where `capture` writes the expiry, in its existing form or milliseconds."
        ],
        "refreshed_field": Annotated[str, "The field where `capture` writes the time, in RFC 3339."],
    },
    total=False,
)


class PresetServiceModel(TypedDict, total=False):
    hosts: Annotated[
        Texts,
        'As in `a.example`, `http://a.example:8080`, `"*.a.example"` or `10.1.0.0/16`. Required '
        "unless the preset has them.",
    ]
    allow: Annotated[Texts, "Rules: `all`, `read`, `[METHOD[,METHOD]] /path`, or a protocol rule."]
    ask: Annotated[Texts, "Rules that need approval, overriding `allow`."]
    deny: Annotated[Texts, "Rules that override every `allow` and `ask`."]
    quiet: Annotated[Texts, "Rules for expected denials, which summaries only count."]
    other_credentials: Annotated[Texts, "Rules for requests that may carry non-placeholder credentials."]
    encoded_slash: Annotated[Literal["literal"], "The origin keeps %2f inside a segment."]


class CaptureModel(TypedDict, total=False):
    access_token: Required[Annotated[str, "The secret that receives this reply field."]]
    refresh_token: Required[Annotated[str, "The secret that the request carries and the reply renews."]]
    id_token: Annotated[str, "The secret that receives the ID token."]
    other_fields: Annotated[Texts, "More request fields to permit."]
    client_id: Annotated[str, "The only client_id permitted."]
    scope: Annotated[str, "Space-separated scopes that a refresh may not drop."]
    lock: Annotated[str, "The program's lock directory, beside the file."]


class ServiceModel(PresetServiceModel, total=False):
    preset: Annotated[str, "Ready-made rules, as NAME@VERSION. `hosts` replaces its hosts; rules add."]
    secrets: Annotated[Texts, "Secrets that its requests may carry."]
    inject: Annotated[
        dict[str, str], 'Headers for clients that send no credential, as in `X-Key: "{SECRET}"`.'
    ]
    capture: Annotated[dict[str, CaptureModel], "A login's refresh to write back, by `POST /path`."]
    private: Annotated[Texts, "Non-public ranges that the hosts may resolve to."]
    ca_file: Annotated[str, "PEM certificates, added to the system's."]
    connect_to: Annotated[str, "HOST:PORT to dial instead."]
    tcp: Annotated[bool, "Allow uninspected tunnels to HOST:PORT entries."]
    rate: Annotated[str, "A request limit, as in 5/s, 100/min or 1000/hour."]
    max_upload: Annotated[str, "The largest request body, as in 1MB."]
    scan: Annotated[Literal["log", "redact", "deny"], "What to do with keys found in requests. Default: off."]
    expires: Annotated[str, "The last day in UTC, as in 2030-12-31, or a time with its zone."]


class JobBudgetModel(TypedDict, total=False):
    requests: Annotated[int, "Requests let through, up to 999999999."]
    upload: Annotated[str, "Total bytes sent, as in 50MB."]
    cost: Annotated[str, "US dollars for `model` calls, up to 1000000."]


class ClientBudgetModel(JobBudgetModel, total=False):
    per: Required[Annotated[Literal["hour", "day", "month"], "The calendar period, in UTC."]]


class JobsModel(TypedDict, total=False):
    params: Annotated[Texts, "Up to 32 names, which rules use as `${NAME}`."]
    max_ttl: Annotated[str, "A job's longest life, up to 30d. Default: 1h."]
    budget: Annotated[JobBudgetModel, "Each job's limits."]


class ClientModel(TypedDict, total=False):
    token: Annotated[SourceModel, "Its proxy password. Required unless it has `jobs`."]
    jobs: Annotated[JobsModel, "Instead of `token`: short-lived tokens, one a job."]
    services: Required[Annotated[Texts, "The services it may use."]]
    budget: Annotated[ClientBudgetModel, "Limits on all its traffic."]


class ExpectationModel(TypedDict, total=False):
    request: Required[Annotated[str, "METHOD URL, CONNECT HOST:PORT, or a protocol operation."]]
    expect: Required[Annotated[Literal["allow", "ask", "deny"], "The verdict."]]
    client: Annotated[str, "The sender."]
    params: Annotated[dict[str, str], "The job's params. `job` is its id, by default 0123456789abcdef."]
    service: Annotated[str, "The deciding service."]
    secrets: Annotated[Texts, "Exactly the secrets permitted."]
    quiet: Annotated[bool, "Whether the denial is quiet."]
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
        "The denial's reason.",
    ]


class SandboxModel(TypedDict, total=False):
    env: Annotated[dict[str, str], "Variables to set. One without a value is passed in."]
    ro: Annotated[Texts, "Paths to mount read-only."]
    rw: Annotated[Texts, "Paths to mount writable."]
    home: Annotated[str, "A home, kept between runs."]
    hide: Annotated[Texts, "Paths or patterns to hide."]
    redact: Annotated[Texts, "Files shown with placeholders for their secrets."]
    shadow: Annotated[Texts, "Paths whose changes are dropped at the end."]
    repo: Annotated[bool, "Mount the whole git repository."]
    publish: Annotated[Texts, "Ports for the host's loopback, as [HOST_PORT:]PORT."]


class HomeFileModel(TypedDict, total=False):
    path: Required[Annotated[str, "A JSON, JSONC, TOML or YAML file. Items with one path merge."]]
    keys: Annotated[Texts, "The only keys taken from your file, as in tui.theme."]
    set: Annotated[str, "JSON to merge in, with `${SECRET}`, `${workdir}` and `${project}`."]
    claims: Annotated[dict[str, Texts], "By a JWT's key in your file: claims for an unsigned copy."]
    when: Annotated[str, "A secret that this item needs."]


class AgentModel(TypedDict, total=False):
    command: Annotated[list[str], "The program and its arguments."]
    install: Annotated[str, "The hint if it is missing."]
    login: Annotated[str, "The hint if no secret is found."]
    files: Annotated[list[HomeFileModel], "Files to generate in the sandbox's home."]
    copy: Annotated[Texts, "Paths to copy from your home."]
    managed: Annotated[Texts, "Absolute paths of an organisation's settings, mounted read-only."]
    keep: Annotated[Texts, "Home paths kept for each project. Directories end in /."]
    shadow: Annotated[Texts, "Names to shadow in each directory up to the project's top."]
    read_only: Annotated[Texts, "Directories below a shadow where writes should fail."]


class ExtensionModel(TypedDict):
    allow: Annotated[Texts, "More rules."]


class PriceModel(TypedDict, total=False):
    input: Required[Annotated[str, "Uncached input."]]
    output: Required[Annotated[str, "Output, including reasoning."]]
    cache_read: Annotated[str, "Cache reads. Default: `input`."]
    cache_write: Annotated[str, "Cache writes. Default: `input`."]
    cache_write_1h: Annotated[str, "One-hour cache writes. Default: `cache_write`."]


class PolicyModel(TypedDict, total=False):
    version: Required[_Version]
    include: Annotated[Texts, "More policy files."]
    secrets: Annotated[
        dict[str, SecretModel],
        "By the sandbox's variable name. Each has exactly one source, such as `env` or `vault`.",
    ]
    services: Annotated[dict[str, ServiceModel], "What may be reached. All else is denied."]
    clients: Annotated[dict[str, ClientModel], "Who may use the gate, by proxy user name."]
    prices: Annotated[
        dict[str, PriceModel], "US dollars a million tokens, by model, overriding built-in prices."
    ]
    patterns: Annotated[dict[str, str], "Up to 100 named regexes for `scan`, each up to 1,000 characters."]
    not_secrets: Annotated[Texts, "Fingerprints of false positives, which `scan` ignores."]
    sandbox: Annotated[
        SandboxModel, "For `exitgate run`, whose flags add to it. Paths start at the working directory."
    ]
    agent: Annotated[AgentModel, "In a profile: the program and its home."]
    extend: Annotated[dict[str, ExtensionModel], "Additions to a profile's services."]
    tests: Annotated[list[ExpectationModel], "Expected verdicts, run by `exitgate check`."]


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
