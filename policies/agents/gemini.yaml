# Gemini CLI
version: 1

agent:
  command: [gemini]
  install: "Install it with: npm install -g @google/gemini-cli"
  login: Set GEMINI_API_KEY, or run `gemini` once outside the sandbox and sign in with Google.
  copy:
    - ${GEMINI_CLI_HOME:-~}/.gemini/GEMINI.md
    - ${GEMINI_CLI_HOME:-~}/.gemini/commands
    - ${GEMINI_CLI_HOME:-~}/.gemini/skills
    - ~/.agents/skills
  managed: [/etc/gemini-cli]
  keep: [~/.gemini/tmp/, ~/.gemini/history/]
  files:
    - path: ${GEMINI_CLI_HOME:-~}/.gemini/settings.json
      keys:
        - model.name
        - context.fileName
        - general.vimMode
        - general.defaultApprovalMode
        - general.checkpointing.enabled
        - ui.theme
        - ui.hideTips
        - ui.hideBanner
        - ui.accessibility.screenReader
        - tools.exclude
      set: |
        {"privacy": {"usageStatisticsEnabled": false},
         "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}
    - path: ~/.gemini/settings.json
      when: GEMINI_ACCESS_TOKEN
      set: '{"security": {"auth": {"selectedType": "oauth-personal"}}}'
    - path: ~/.gemini/settings.json
      when: GEMINI_API_KEY
      set: '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
    - path: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
      when: GEMINI_ACCESS_TOKEN
      keys: [expiry_date, scope, token_type]
      set: '{"access_token": "${GEMINI_ACCESS_TOKEN}", "refresh_token": "${GEMINI_REFRESH_TOKEN}"}'

sandbox:
  env:
    GEMINI_CLI_TRUST_WORKSPACE: "true"
    GEMINI_MODEL:
    GOOGLE_CLOUD_PROJECT:

secrets:
  GEMINI_API_KEY:
    env: GEMINI_API_KEY
    or: [{dotenv: "${GEMINI_CLI_HOME:-~}/.gemini/.env"}]
    optional: true
  GEMINI_ACCESS_TOKEN:
    file: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
    field: access_token
    expires_field: expiry_date
    optional: true
  GEMINI_REFRESH_TOKEN:
    file: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
    field: refresh_token
    in: [body:refresh_token]
    optional: true

services:
  gemini-api:
    preset: gemini@1
    scan: redact
    secrets: [GEMINI_API_KEY]
  # The login is good for all of Google Cloud, so each call is named.
  gemini-code-assist:
    hosts: [cloudcode-pa.googleapis.com]
    scan: redact
    allow:
      - model /v1internal:generateContent
      - model /v1internal:streamGenerateContent
      - model /v1internal:countTokens
      - POST /v1internal:loadCodeAssist
      - POST /v1internal:retrieveUserQuota
      - POST /v1internal:listExperiments
      # An organisation's managed settings
      - POST /v1internal:fetchAdminControls
    quiet: [POST /v1internal:recordCodeAssistMetrics]
    secrets: [GEMINI_ACCESS_TOKEN]
  gemini-account:
    hosts: [www.googleapis.com]
    allow: [GET /oauth2/v2/userinfo]
    secrets: [GEMINI_ACCESS_TOKEN]
  gemini-login:
    hosts: [oauth2.googleapis.com]
    allow: [POST /token, POST /tokeninfo]
    secrets: [GEMINI_ACCESS_TOKEN, GEMINI_REFRESH_TOKEN]
    capture:
      POST /token: {access_token: GEMINI_ACCESS_TOKEN, refresh_token: GEMINI_REFRESH_TOKEN}
  gemini-telemetry:
    hosts: [play.googleapis.com]
    quiet: [POST /log]

tests:
  - request: POST https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent
    expect: allow
    secrets: [GEMINI_API_KEY]
  - request: POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent
    expect: allow
    secrets: [GEMINI_ACCESS_TOKEN]
  - {request: POST https://cloudcode-pa.googleapis.com/v1internal:fetchAdminControls, expect: allow}
  - {request: POST https://play.googleapis.com/log, expect: deny, quiet: true}
  - {request: POST https://cloudcode-pa.googleapis.com/v1internal:onboardUser, expect: deny}
  - {request: POST https://cloudcode-pa.googleapis.com/v1internal:setCodeAssistGlobalUserSetting, expect: deny}
  - {request: GET https://www.googleapis.com/storage/v1/b, expect: deny}
  - {request: POST https://oauth2.googleapis.com/revoke, expect: deny}
