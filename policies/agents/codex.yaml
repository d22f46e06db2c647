# Codex
version: 1

agent:
  command: [codex]
  install: "Install it with: npm install -g @openai/codex"
  login: >-
    Set OPENAI_API_KEY, or run `codex login` outside the sandbox. A login in the system's keyring is not found:
    set cli_auth_credentials_store = "file" first.
  copy:
    - ${CODEX_HOME:-~/.codex}/AGENTS.md
    - ${CODEX_HOME:-~/.codex}/AGENTS.override.md
    - ${CODEX_HOME:-~/.codex}/prompts
    - ${CODEX_HOME:-~/.codex}/skills
    - ~/.agents/skills
  managed: [/etc/codex]
  keep:
    - ~/.codex/sessions/
    - ~/.codex/archived_sessions/
    - ~/.codex/history.jsonl
  files:
    # Its own sandbox cannot start inside this one. Web search runs at the vendor, so the gate refuses it.
    - path: ${CODEX_HOME:-~/.codex}/config.toml
      keys:
        - model
        - review_model
        - model_reasoning_effort
        - model_reasoning_summary
        - model_verbosity
        - service_tier
        - personality
        - approval_policy
        - developer_instructions
        - project_doc_fallback_filenames
        - project_doc_max_bytes
        - tui.theme
      set: |
        {"sandbox_mode": "danger-full-access",
         "web_search": "disabled",
         "check_for_update_on_startup": false,
         "model_provider": "exitgate",
         "model_providers": {"exitgate": {"name": "OpenAI", "requires_openai_auth": true, "supports_websockets": false}},
         "analytics": {"enabled": false},
         "features": {"plugins": false, "apps": false},
         "projects": {"${project}": {"trust_level": "trusted"}, "${workdir}": {"trust_level": "trusted"}}}
    - path: ~/.codex/auth.json
      when: OPENAI_API_KEY
      set: '{"auth_mode": "apikey", "OPENAI_API_KEY": "${OPENAI_API_KEY}"}'
    - path: ${CODEX_HOME:-~/.codex}/auth.json
      when: CHATGPT_ACCESS_TOKEN
      keys: [tokens.account_id, last_refresh]
      # It asks for an organisation's requirements only if this names such a plan.
      claims: {tokens.id_token: ["https://api.openai.com/auth"]}
      set: |
        {"auth_mode": "chatgpt",
         "OPENAI_API_KEY": null,
         "tokens": {"id_token": "${CHATGPT_ID_TOKEN}",
                    "access_token": "${CHATGPT_ACCESS_TOKEN}",
                    "refresh_token": "${CHATGPT_REFRESH_TOKEN}"}}

secrets:
  OPENAI_API_KEY:
    env: CODEX_API_KEY
    or:
      - {file: "${CODEX_HOME:-~/.codex}/auth.json", field: OPENAI_API_KEY}
      - {env: OPENAI_API_KEY}
    optional: true
  CHATGPT_ACCESS_TOKEN:
    file: ${CODEX_HOME:-~/.codex}/auth.json
    field: tokens.access_token
    jwt: '{"exp": 4102444800}'
    refreshed_field: last_refresh
    optional: true
  CHATGPT_ID_TOKEN:
    file: ${CODEX_HOME:-~/.codex}/auth.json
    field: tokens.id_token
    jwt: '{"exp": 4102444800}'
    optional: true
  CHATGPT_REFRESH_TOKEN:
    file: ${CODEX_HOME:-~/.codex}/auth.json
    field: tokens.refresh_token
    in: [body:refresh_token]
    optional: true

services:
  codex-api:
    preset: openai@2
    scan: redact
    secrets: [OPENAI_API_KEY]
  codex-chatgpt:
    hosts: [chatgpt.com]
    scan: redact
    allow:
      - model /backend-api/codex/responses
      - model /backend-api/codex/responses/compact
      - GET /backend-api/wham/accounts/check
      - GET /backend-api/wham/settings/user
      - GET /backend-api/wham/usage
      - GET /backend-api/wham/rate-limit-reset-credits
      # An organisation's managed settings
      - GET /backend-api/wham/config/bundle
    quiet: [POST /backend-api/codex/analytics-events/**]
    secrets: [CHATGPT_ACCESS_TOKEN]
  # It asks here with a key too.
  codex-models:
    hosts: [chatgpt.com]
    allow: [GET /backend-api/codex/models]
    secrets: [OPENAI_API_KEY, CHATGPT_ACCESS_TOKEN]
  codex-telemetry:
    hosts: [ab.chatgpt.com]
    quiet: all
  codex-announcements:
    hosts: [raw.githubusercontent.com]
    quiet: [GET /openai/codex/main/announcement_tip.toml]
  codex-login:
    hosts: [auth.openai.com]
    allow: [POST /oauth/token]
    secrets: [CHATGPT_ACCESS_TOKEN, CHATGPT_ID_TOKEN, CHATGPT_REFRESH_TOKEN]
    capture:
      POST /oauth/token:
        access_token: CHATGPT_ACCESS_TOKEN
        id_token: CHATGPT_ID_TOKEN
        refresh_token: CHATGPT_REFRESH_TOKEN
        client_id: app_EMoamEEZ73f0CkXaXp7hrann
        other_fields: [refresh_reason]

tests:
  - {request: POST https://api.openai.com/v1/responses, expect: allow, secrets: [OPENAI_API_KEY]}
  - {request: POST https://chatgpt.com/backend-api/codex/responses, expect: allow, secrets: [CHATGPT_ACCESS_TOKEN]}
  - {request: GET https://chatgpt.com/backend-api/wham/config/bundle, expect: allow}
  - {request: POST https://auth.openai.com/oauth/token, expect: allow}
  - {request: POST https://chatgpt.com/backend-api/codex/analytics-events/events, expect: deny, quiet: true}
  # The login is good for the whole ChatGPT account.
  - {request: GET https://chatgpt.com/backend-api/conversations, expect: deny, quiet: false}
  - {request: POST https://chatgpt.com/backend-api/wham/tasks, expect: deny}
  - {request: POST https://chatgpt.com/backend-api/wham/settings/user, expect: deny}
  - {request: POST https://chatgpt.com/backend-api/wham/rate-limit-reset-credits/consume, expect: deny}
  - {request: POST https://auth.openai.com/oauth/revoke, expect: deny}
  - {request: model https://chatgpt.com/backend-api/codex/responses web_search, expect: deny}
