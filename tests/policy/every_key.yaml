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
services:
  forge:
    hosts: [api.forge.test]
    allow: ["GET /repos/acme/**", "POST /repos/acme/café/issues"]
    ask: ["PUT /repos/acme/*/merge"]
    deny: ["/repos/*/*/hooks/**"]
    secrets: [FORGE_TOKEN]
    other_credentials: ["GET /repos/acme/lfs/**"]
    encoded_slash: literal
    rate: 100/min
    max_upload: 1.5MB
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
clients:
  ci:
    token: {env: CI_TOKEN}
    services: [forge, packages]
  ops:
    token:
      file: ops.token
    services: [maps, db]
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
