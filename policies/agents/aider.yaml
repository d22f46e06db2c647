# aider. Its history is in the project, in .aider.chat.history.md.
version: 1

agent:
  command: [aider]
  install: "Install it with: uv tool install --python 3.12 aider-chat"
  login: Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY.
  files:
    - path: ~/.aider.conf.yml
      keys:
        - model
        - weak-model
        - editor-model
        - edit-format
        - architect
        - reasoning-effort
        - thinking-tokens
        - cache-prompts
        - map-tokens
        - auto-commits
        - dirty-commits
        - commit-prompt
        - chat-language
        - read
        - dark-mode
        - light-mode
        - code-theme
        - vim

sandbox:
  env:
    AIDER_ANALYTICS: "false"
    AIDER_CHECK_UPDATE: "false"
    AIDER_GITIGNORE: "false"
    AIDER_SHOW_RELEASE_NOTES: "false"
    AIDER_MODEL:
    LITELLM_LOCAL_MODEL_COST_MAP: "True"

# Never the project's .env, which a sandbox could have written.
secrets:
  ANTHROPIC_API_KEY:
    env: ANTHROPIC_API_KEY
    or: [{dotenv: ~/.env}]
    optional: true
  OPENAI_API_KEY:
    env: OPENAI_API_KEY
    or: [{dotenv: ~/.env}]
    optional: true
  GEMINI_API_KEY:
    env: GEMINI_API_KEY
    or: [{dotenv: ~/.env}]
    in: [query:key, header:x-goog-api-key]
    optional: true

services:
  aider-anthropic:
    preset: anthropic@2
    scan: redact
    secrets: [ANTHROPIC_API_KEY]
  aider-openai:
    preset: openai@2
    scan: redact
    secrets: [OPENAI_API_KEY]
  aider-gemini:
    preset: gemini@1
    scan: redact
    secrets: [GEMINI_API_KEY]
  # It has an older copy of this list, so it can do without a host on which anyone can publish.
  aider-prices:
    hosts: [raw.githubusercontent.com]
    quiet: [GET /BerriAI/litellm/main/model_prices_and_context_window.json]
  aider-telemetry:
    hosts: [us.i.posthog.com]
    quiet: all

tests:
  - {request: POST https://api.anthropic.com/v1/messages, expect: allow, secrets: [ANTHROPIC_API_KEY]}
  - {request: POST https://api.openai.com/v1/chat/completions, expect: allow, secrets: [OPENAI_API_KEY]}
  - request: POST https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent
    expect: allow
    secrets: [GEMINI_API_KEY]
  - {request: POST https://us.i.posthog.com/batch/, expect: deny, quiet: true}
  - {request: GET https://raw.githubusercontent.com/other/file, expect: deny, quiet: false}
