version: 1
description: Install from a Python package index, with pip, uv or Poetry. No uploads.

service:
  # An index may put its pages and its files under any path.
  allow: read

tests:
  - {request: GET /simple/tiny/, expect: allow}
  - {request: GET /packages/ab/cd/ef01/tiny-1.0-py3-none-any.whl.metadata, expect: allow}
  - {request: HEAD /repository/python/packages/tiny/1.0/tiny-1.0.tar.gz, expect: allow}
  - {request: POST /legacy/, expect: deny}
  - {request: POST /, expect: deny}
  - {request: PUT /repository/python/tiny-1.0.tar.gz, expect: deny}
