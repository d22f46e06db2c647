version: 1
description: Fetch indexes and packages from an apt repository.

service:
  allow:
    - GET /**/dists/**
    - GET /**/pool/**
    # A flat repository keeps everything in one directory.
    - GET /**/InRelease
    - GET /**/Release
    - GET /**/Release.gpg
    - GET /**/Packages*
    - GET /**/Sources*
    - GET /**/Translation-*
    - GET /**/by-hash/*/*
    - GET /**/*.deb

tests:
  - {request: GET /debian/dists/stable/InRelease, expect: allow}
  - {request: GET /debian/dists/stable/main/binary-amd64/by-hash/SHA256/0a1b, expect: allow}
  - {request: GET /debian/pool/main/g/gcc/g%2b%2b_12.2.0-3_amd64.deb, expect: allow}
  - {request: GET /flat/./Packages.gz, expect: allow}
  - {request: GET /flat/./tiny_1.0_all.deb, expect: allow}
  - {request: GET /api/security/users, expect: deny}
  - {request: GET /debian/pool/../../api/security/users, expect: deny}
  - {request: PUT /debian/pool/main/t/tiny/tiny_1.0_all.deb, expect: deny}
