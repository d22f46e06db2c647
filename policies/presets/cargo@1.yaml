version: 1
description: Fetch crates from a sparse Cargo registry. No publishing, yanking or tokens.

service:
  # A registry's config.json chooses where its files are. An index that is a git repository needs a POST too.
  allow: read
  deny:
    - /**/api/v1/me/**

tests:
  - {request: GET /config.json, expect: allow}
  - {request: GET /ti/ny/tiny, expect: allow}
  - {request: GET /api/v1/crates/tiny/1.0.0/download, expect: allow}
  - {request: GET /crates/tiny/tiny-1.0.0.crate, expect: allow}
  - {request: PUT /api/v1/crates/new, expect: deny}
  - {request: DELETE /api/v1/crates/tiny/1.0.0/yank, expect: deny}
  - {request: PUT /api/v1/crates/tiny/owners, expect: deny}
  - {request: GET /api/v1/me/tokens, expect: deny, reason: denied_by_rule}
