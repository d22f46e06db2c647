# exitgate's own agent. Its transcripts are in the project, in .exitgate-agent.
version: 1

agent:
  command: [exitgate-agent]
  install: "Install exitgate again, adding the extra anthropic. In a clone: uv tool install '.[anthropic]'"
  login: Set ANTHROPIC_API_KEY, or set OPENAI_API_KEY and add `-- --provider openai`.

secrets:
  ANTHROPIC_API_KEY: {env: ANTHROPIC_API_KEY, optional: true}
  OPENAI_API_KEY: {env: OPENAI_API_KEY, optional: true}

services:
  exitgate-anthropic:
    preset: anthropic@2
    scan: redact
    secrets: [ANTHROPIC_API_KEY]
  exitgate-openai:
    preset: openai@2
    scan: redact
    secrets: [OPENAI_API_KEY]

tests:
  - {request: POST https://api.anthropic.com/v1/messages, expect: allow, secrets: [ANTHROPIC_API_KEY]}
  - {request: POST https://api.openai.com/v1/responses, expect: allow, secrets: [OPENAI_API_KEY]}
  - {request: model https://api.anthropic.com/v1/messages web_search, expect: deny}
  - {request: POST https://api.openai.com/v1/files, expect: deny}
