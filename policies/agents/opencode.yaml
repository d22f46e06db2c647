# opencode
version: 1

agent:
  command: [opencode]
  install: "Install it with: npm install -g opencode-ai"
  login: >-
    Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or store one of those keys with `opencode auth login`
    outside the sandbox.
  copy:
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/AGENTS.md
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/commands
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/skills
    # It reads these too.
    - ~/.claude/CLAUDE.md
    - ~/.claude/skills
    - ~/.agents/skills
  managed: [/etc/opencode]
  keep: [~/.local/share/opencode/, ~/.local/state/opencode/]
  files:
    - path: ${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.json
      keys: &settings [model, small_model, permission, username, compaction]
      set: '{"autoupdate": false, "share": "disabled"}'
    - path: ${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.jsonc
      keys: *settings
    - path: ${XDG_CONFIG_HOME:-~/.config}/opencode/tui.json
      keys: [theme, keybinds]

sandbox:
  env:
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1"

secrets:
  ANTHROPIC_API_KEY:
    env: ANTHROPIC_API_KEY
    or: [{file: &auth "${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json", field: anthropic.key}]
    optional: true
  OPENAI_API_KEY:
    env: OPENAI_API_KEY
    or: [{file: *auth, field: openai.key}]
    optional: true
  GOOGLE_GENERATIVE_AI_API_KEY:
    env: GOOGLE_GENERATIVE_AI_API_KEY
    or: [{env: GEMINI_API_KEY}, {file: *auth, field: google.key}]
    optional: true

services:
  opencode-anthropic:
    preset: anthropic@2
    scan: redact
    secrets: [ANTHROPIC_API_KEY]
  opencode-openai:
    preset: openai@2
    scan: redact
    secrets: [OPENAI_API_KEY]
  opencode-gemini:
    preset: gemini@1
    scan: redact
    secrets: [GOOGLE_GENERATIVE_AI_API_KEY]
  # Without its list of models, it knows none that is newer than itself.
  opencode-models:
    hosts: [models.opencode.ai]
    allow: [GET /api.json]
  # At each start it asks npm, or your mirror of it, for a library that only plugins need.
  opencode-plugins:
    hosts: "*"
    quiet: [GET /**/@opencode-ai%2fplugin]

tests:
  - {request: POST https://api.anthropic.com/v1/messages, expect: allow, secrets: [ANTHROPIC_API_KEY]}
  - {request: POST https://api.openai.com/v1/responses, expect: allow, secrets: [OPENAI_API_KEY]}
  - request: POST https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent
    expect: allow
    secrets: [GOOGLE_GENERATIVE_AI_API_KEY]
  - {request: GET https://models.opencode.ai/api.json, expect: allow, secrets: []}
  - {request: GET https://npm.example/@opencode-ai%2fplugin, expect: deny, quiet: true}
  - {request: GET https://npm.example/other, expect: deny, quiet: false}
  - {request: POST https://opencode.ai/api/share, expect: deny}
