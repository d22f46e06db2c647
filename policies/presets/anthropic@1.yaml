version: 1
description: The Anthropic API, for inference only.

service:
  hosts: [api.anthropic.com]
  # `model` is POST without what makes the provider reach out: its own tools, MCP servers and URLs to fetch.
  allow:
    - model /v1/messages
    - model /v1/messages/count_tokens
    - GET /v1/models
    - GET /v1/models/*

tests:
  - {request: "POST https://api.anthropic.com/v1/messages?beta=true", expect: allow}
  - {request: POST https://api.anthropic.com/v1/messages/count_tokens, expect: allow}
  - {request: GET https://api.anthropic.com/v1/models, expect: allow}
  # Files and batches are stored, and others who hold a key to the account can read them.
  - {request: POST https://api.anthropic.com/v1/files, expect: deny}
  - {request: POST https://api.anthropic.com/v1/messages/batches, expect: deny}
  - {request: GET https://api.anthropic.com/v1/messages/batches, expect: deny}
  - {request: GET https://api.anthropic.com/v1/organizations/api_keys, expect: deny}
  - {request: model https://api.anthropic.com/v1/messages web_search, expect: deny}
  - {request: model https://api.anthropic.com/v1/messages mcp, expect: deny}
  - {request: model https://api.anthropic.com/v1/messages url, expect: deny}
