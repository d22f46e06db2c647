version: 1
description: Install from an npm registry, with npm, pnpm or Yarn. No publishing, logging in or tokens.

service:
  # A package's name is the path, so no pattern is narrower. `npm audit` POSTs, and is not covered.
  allow: read
  deny:
    - /**/-/npm/v1/tokens/**
    - /**/-/npm/v1/user/**
    - /**/-/user/**
    - /**/-/v1/login/**

tests:
  - {request: GET /tiny, expect: allow}
  - {request: GET /@team%2ftiny, expect: allow}
  - {request: GET /repository/npm/@team/tiny/-/tiny-1.0.0.tgz, expect: allow}
  - {request: GET /user/-/user-1.0.0.tgz, expect: allow}
  - {request: PUT /tiny, expect: deny}
  - {request: DELETE /tiny/-rev/1, expect: deny}
  - {request: POST /-/npm/v1/security/advisories/bulk, expect: deny, reason: request_not_allowed}
  - {request: GET /-/npm/v1/tokens, expect: deny, reason: denied_by_rule}
  - {request: "PUT /repository/npm/-/user/org.couchdb.user:bot", expect: deny, reason: denied_by_rule}
