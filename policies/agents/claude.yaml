# Claude Code
version: 1

agent:
  command: [claude]
  install: "Install it with: npm install -g @anthropic-ai/claude-code"
  login: >-
    Set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN, or run `claude` once outside the sandbox and log in with
    a subscription.
  copy:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/CLAUDE.md
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/rules
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/skills
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/commands
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/output-styles
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/keybindings.json
  managed: [/etc/claude-code]
  keep:
    - ~/.claude/projects/
    - ~/.claude/file-history/
    - ~/.claude/plans/
    - ~/.claude/tasks/
    - ~/.claude/history.jsonl
  files:
    # Not permissions.allow, where approved commands pile up with their arguments.
    - path: ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
      keys:
        - model
        - effortLevel
        - alwaysThinkingEnabled
        - outputStyle
        - language
        - theme
        - editorMode
        - attribution
        - includeCoAuthoredBy
        - cleanupPeriodDays
        - permissions.defaultMode
        - permissions.ask
        - permissions.deny
      set: '{"skipDangerousModePermissionPrompt": true}'
    - path: ${CLAUDE_CONFIG_DIR:-~}/.claude.json
      keys: [theme, editorMode]
      set: |
        {"hasCompletedOnboarding": true,
         "projects": {"${project}": {"hasTrustDialogAccepted": true},
                      "${workdir}": {"hasTrustDialogAccepted": true}}}
    - path: ~/.claude.json
      when: ANTHROPIC_API_KEY
      set: '{"customApiKeyResponses": {"approved": ["${ANTHROPIC_API_KEY: -20}"]}}'
    # With the real expiry, it asks for a refresh when one is due.
    - path: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
      when: CLAUDE_ACCESS_TOKEN
      keys:
        - claudeAiOauth.expiresAt
        - claudeAiOauth.scopes
        - claudeAiOauth.subscriptionType
        - claudeAiOauth.rateLimitTier
      set: |
        {"claudeAiOauth": {"accessToken": "${CLAUDE_ACCESS_TOKEN}", "refreshToken": "${CLAUDE_REFRESH_TOKEN}"}}

sandbox:
  env:
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    IS_SANDBOX: "1"
    ANTHROPIC_MODEL:

secrets:
  ANTHROPIC_API_KEY: {env: ANTHROPIC_API_KEY, optional: true}
  CLAUDE_CODE_OAUTH_TOKEN: {env: CLAUDE_CODE_OAUTH_TOKEN, optional: true}
  CLAUDE_ACCESS_TOKEN:
    file: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
    field: claudeAiOauth.accessToken
    expires_field: claudeAiOauth.expiresAt
    optional: true
  CLAUDE_REFRESH_TOKEN:
    file: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
    field: claudeAiOauth.refreshToken
    in: [body:refresh_token]
    optional: true

services:
  claude-api:
    preset: anthropic@2
    scan: redact
    allow:
      # An organisation's managed settings
      - GET /api/claude_code/settings
      - GET /api/claude_code/policy_limits
      # The plan and what is left of it
      - GET /api/oauth/profile
      - GET /api/oauth/usage
      # WebFetch asks whether a host is known to be harmful.
      - GET /api/web/domain_info
      - GET /api/hello
    quiet: [POST /api/event_logging/**, /api/eval/**, POST /api/claude_code/metrics]
    secrets: [ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN, CLAUDE_ACCESS_TOKEN]
  claude-login:
    hosts: [platform.claude.com]
    allow: [POST /v1/oauth/token]
    secrets: [CLAUDE_ACCESS_TOKEN, CLAUDE_REFRESH_TOKEN]
    capture:
      POST /v1/oauth/token:
        access_token: CLAUDE_ACCESS_TOKEN
        refresh_token: CLAUDE_REFRESH_TOKEN
        client_id: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
        scope: user:inference user:profile
        lock: .oauth_refresh.lock

tests:
  - {request: "POST https://api.anthropic.com/v1/messages?beta=true", expect: allow}
  - {request: GET https://api.anthropic.com/api/claude_code/settings, expect: allow}
  - {request: POST https://platform.claude.com/v1/oauth/token, expect: allow}
  - {request: POST https://api.anthropic.com/api/event_logging/v2/batch, expect: deny, quiet: true}
  # A login can do more than ask a model.
  - {request: POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key, expect: deny, quiet: false}
  - {request: PATCH https://api.anthropic.com/api/oauth/account/settings, expect: deny}
  - {request: POST https://api.anthropic.com/api/oauth/file_upload, expect: deny}
  - {request: POST https://api.anthropic.com/v1/sessions, expect: deny}
  - {request: GET https://api.anthropic.com/v1/mcp_servers, expect: deny}
  - {request: POST https://platform.claude.com/v1/oauth/token/revoke, expect: deny}
  - {request: model https://api.anthropic.com/v1/messages web_search, expect: deny}
