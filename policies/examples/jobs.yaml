# A gate for many runs of an agent, each for one repository and one user. examples/orchestrator.py starts them.
#
#   exitgate serve -p jobs.yaml
version: 1

secrets:
  USER_TOKEN: {from_job: true}

services:
  code:
    hosts: [git.corp.example]
    allow:
      - git-fetch /acme/${repo}
      - git-push /acme/${repo} agent/${job}
    secrets: [USER_TOKEN]

clients:
  fixer:
    services: [code]
    budget: {upload: 50GB, per: day}
    jobs:
      params: [repo]
      max_ttl: 2h
      budget: {requests: 40, upload: 50MB}

tests:
  - request: git-fetch https://git.corp.example/acme/app
    client: fixer
    params: {repo: app}
    expect: allow
  - request: git-fetch https://git.corp.example/acme/billing
    client: fixer
    params: {repo: app}
    expect: deny
  - request: git-push https://git.corp.example/acme/app main
    client: fixer
    params: {repo: app}
    expect: deny
