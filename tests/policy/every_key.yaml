# Every key but `include` and `ca_file`, which need files beside it.
version: 1
x-reads: &reads [read]
secrets:
  FORGE_TOKEN:
    env: FORGE_TOKEN
    prefix: fg_
    length: 40
  MAPS_KEY:
    file: maps.key
    in: ["query:key", "header:X-Key"]
  CLOUD_ACCESS_KEY_ID:
    command: &cloud [aws, configure, export-credentials]
    field: AccessKeyId
    ttl: 10m
  CLOUD_SECRET_ACCESS_KEY: {command: *cloud, field: SecretAccessKey, ttl: 10m}
  WIKI_TOKEN:
    vault:
      url: https://vault.test:8200
      mount: kv
      path: ci/wiki
      namespace: team
      token: {file: vault.token}
    field: token
  BILLING_TOKEN:
    oauth2:
      token_url: https://login.test/token
      client_id: agent
      client_secret: {command: [./secret.sh], field: client.secret}
      scopes: [invoices.read]
      audience: billing
      client_auth: body
  APP_TOKEN:
    github_app:
      app_id: 1234
      installation_id: 56
      private_key: {file: app.pem}
      repositories: [app]
      permissions: {contents: read}
      api_url: https://forge.test/api/v3
services:
  cloud:
    hosts: [bucket.cloud.test]
    allow: read
    secrets: [CLOUD_ACCESS_KEY_ID, CLOUD_SECRET_ACCESS_KEY]
  office:
    hosts: [office.test]
    allow: read
    secrets: [WIKI_TOKEN, BILLING_TOKEN, APP_TOKEN]
    inject:
      Authorization: "Bearer {BILLING_TOKEN}"
  forge:
    hosts: [api.forge.test]
    allow: ["GET /repos/acme/**", "POST /repos/acme/café/issues"]
    ask: ["PUT /repos/acme/*/merge"]
    deny: ["/repos/*/*/hooks/**"]
    quiet: [POST /telemetry/**]
    secrets: [FORGE_TOKEN]
    other_credentials: ["GET /repos/acme/lfs/**"]
    encoded_slash: literal
    rate: 100/min
    max_upload: 1.5MB
    scan: redact
    expires: 2099-03-04
  maps:
    hosts: maps.test
    allow: *reads
    secrets: MAPS_KEY
    connect_to: 127.0.0.1:8081
    max_upload: 0
  db:
    hosts: ["db.test:5432"]
    tcp: true
    private: [10.20.0.0/16]
  packages:
    preset: pip@1
    hosts: [mirror.test]
    allow: ["PUT /wheels/${repo}/${job}/*"]
clients:
  ci:
    token: {env: CI_TOKEN}
    services: [forge, packages]
  ops:
    token:
      file: ops.token
    services: [maps, db, cloud, office]
  fixer:
    services: [packages]
    budget: {requests: 100000, upload: 2GB, per: day}
    jobs:
      params: [repo]
      max_ttl: 2h
      budget: {requests: 5000, upload: 50MB}
tests:
  - request: POST https://api.forge.test/repos/acme/café/issues
    client: ci
    expect: allow
    service: forge
    secrets: [FORGE_TOKEN]
  - request: CONNECT db.test:5432
    client: ci
    expect: deny
    reason: host_not_allowed
    quiet: false
  - request: PUT https://mirror.test/wheels/app/7/a.whl
    client: fixer
    params: {repo: app, job: 7}
    expect: allow
patterns: {employee_id: "EMP-[0-9]{8}"}
not_secrets: [0123456789abcdef]
sandbox:
  env: {EDITOR: vim, DEBUG: true, PORT: 3000, PASSED_IN: }
  ro: [~/.local/bin]
  rw: ../shared
  home: ~/agent-home
  hide: ["**/*.pem"]
  redact: [config/local.json]
  shadow: [.vscode]
  repo: true
  publish: [3000, "8001:8000"]
