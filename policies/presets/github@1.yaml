version: 1
description: Read and clone from GitHub. Merging and releasing need approval; keys, hooks and secrets are out of reach.

service:
  hosts: [github.com, api.github.com, codeload.github.com, raw.githubusercontent.com]

  # Add your own writes to the service: a preset cannot know which repositories are yours.
  allow:
    - read
    # `read` is not enough for git and gh, which POST.
    - git-fetch /*/*
    - graphql-query /graphql

  # The API also names a repository by its number, and an organisation likewise.
  ask:
    - PUT /repos/*/*/pulls/*/merge
    - POST /repos/*/*/merges
    - POST,PATCH,DELETE /repos/*/*/releases/**
    - POST /repos/*/*/dispatches
    - POST /repos/*/*/actions/workflows/*/dispatches
    - graphql-mutation /graphql mergePullRequest mergeBranch enablePullRequestAutoMerge enqueuePullRequest
    - PUT /repositories/*/pulls/*/merge
    - POST /repositories/*/merges
    - POST,PATCH,DELETE /repositories/*/releases/**
    - POST /repositories/*/dispatches
    - POST /repositories/*/actions/workflows/*/dispatches

  deny:
    # Access that would outlast the job.
    - /user/keys/**
    - /user/gpg_keys/**
    - /user/ssh_signing_keys/**
    - /authorizations/**
    - /applications/**
    - /app/**
    - /app-manifests/**
    - /login/oauth/**
    - /login/device/**
    - /repos/*/*/keys/**
    - /repos/*/*/actions/runners/**
    - /repositories/*/keys/**
    - /repositories/*/actions/runners/**
    - /orgs/*/actions/runners/**
    - /orgs/*/personal-access-token*/**
    - /organizations/*/actions/runners/**
    - /organizations/*/personal-access-token*/**
    # Hooks send data elsewhere, and their URLs often hold a credential.
    - /repos/*/*/hooks/**
    - /repositories/*/hooks/**
    - /orgs/*/hooks/**
    - /organizations/*/hooks/**
    # Secrets, and the alerts that quote leaked ones.
    - /user/codespaces/secrets/**
    - /repos/*/*/actions/secrets/**
    - /repos/*/*/codespaces/secrets/**
    - /repos/*/*/dependabot/secrets/**
    - /repos/*/*/environments/*/secrets/**
    - /repos/*/*/secret-scanning/**
    - /repositories/*/actions/secrets/**
    - /repositories/*/codespaces/secrets/**
    - /repositories/*/dependabot/secrets/**
    - /repositories/*/environments/*/secrets/**
    - /repositories/*/secret-scanning/**
    - /orgs/*/*/secrets/**
    - /orgs/*/secret-scanning/**
    - /organizations/*/*/secrets/**
    - /organizations/*/secret-scanning/**
    - /enterprises/*/secret-scanning/**
    # Who owns, sees and may change a repository. These hold even beside a wide `allow` of yours.
    - graphql-mutation /graphql updateRepository archiveRepository updateTeamsRepository *Migration*
    - graphql-mutation /graphql *BranchProtectionRule *RepositoryRuleset *IpAllowList*
    - PATCH,POST,DELETE /repos/*/*
    - POST /repos/*/*/transfer
    - PUT,DELETE /repos/*/*/collaborators/**
    - POST,PUT,PATCH,DELETE /repos/*/*/branches/**/protection/**
    - POST,PUT,DELETE /repos/*/*/rulesets/**
    - PUT /repos/*/*/actions/permissions/**
    - PATCH,POST,DELETE /repositories/*
    - POST /repositories/*/transfer
    - PUT,DELETE /repositories/*/collaborators/**
    - POST,PUT,PATCH,DELETE /repositories/*/branches/**/protection/**
    - POST,PUT,DELETE /repositories/*/rulesets/**
    - PUT /repositories/*/actions/permissions/**

tests:
  - {request: GET https://github.com/acme/app.git/info/refs, expect: allow}
  - {request: POST https://github.com/acme/app.git/git-upload-pack, expect: allow}
  - {request: GET https://api.github.com/repos/acme/app/pulls/7/files, expect: allow}
  - {request: GET https://api.github.com/repos/acme/app/contents/secrets/README.md, expect: allow}
  - {request: GET https://raw.githubusercontent.com/acme/app/main/src/hooks/use.js, expect: allow}
  - {request: PUT https://api.github.com/repos/acme/app/pulls/7/merge, expect: ask}
  - {request: graphql-query https://api.github.com/graphql repository viewer, expect: allow}
  - {request: graphql-mutation https://api.github.com/graphql mergePullRequest, expect: ask}
  - {request: POST https://api.github.com/repos/acme/app/releases, expect: ask}
  # Not allowed, and left for you to allow.
  - {request: POST https://github.com/acme/app.git/git-receive-pack, expect: deny, reason: request_not_allowed}
  - {request: graphql-mutation https://api.github.com/graphql addComment, expect: deny, reason: request_not_allowed}
  - {request: POST https://api.github.com/repos/acme/app/pulls, expect: deny, reason: request_not_allowed}
  - {request: POST https://api.github.com/gists, expect: deny, reason: request_not_allowed}
  # Denied whatever you allow.
  - {request: POST https://api.github.com/user/keys, expect: deny, reason: denied_by_rule}
  - {request: POST https://api.github.com/app/installations/1/access_tokens, expect: deny, reason: denied_by_rule}
  - {request: GET https://api.github.com/repos/acme/app/hooks, expect: deny, reason: denied_by_rule}
  - {request: GET https://api.github.com/repositories/42/hooks, expect: deny, reason: denied_by_rule}
  - {request: GET https://api.github.com/orgs/acme/actions/secrets, expect: deny, reason: denied_by_rule}
  - {request: GET https://api.github.com/repos/acme/app/secret-scanning/alerts, expect: deny, reason: denied_by_rule}
  - {request: DELETE https://api.github.com/repos/acme/app, expect: deny, reason: denied_by_rule}
  - {request: DELETE https://api.github.com/repos/acme/app/branches/main/protection, expect: deny, reason: denied_by_rule}
  - {request: graphql-mutation https://api.github.com/graphql deleteBranchProtectionRule, expect: deny, reason: denied_by_rule}
