version: 1
description: The OpenAI API, for inference only.

service:
  hosts: [api.openai.com]
  # `model` is POST without what makes the provider reach out: its own tools, MCP servers and URLs to fetch.
  allow:
    - model /v1/responses
    - model /v1/responses/compact
    - model /v1/responses/input_tokens
    - model /v1/chat/completions
    - model /v1/moderations
    - POST /v1/completions
    - POST /v1/embeddings
    - GET /v1/models
    - GET /v1/models/*

tests:
  - {request: POST https://api.openai.com/v1/responses, expect: allow}
  - {request: POST https://api.openai.com/v1/responses/compact, expect: allow}
  - {request: POST https://api.openai.com/v1/chat/completions, expect: allow}
  - {request: POST https://api.openai.com/v1/embeddings, expect: allow}
  - {request: GET https://api.openai.com/v1/models, expect: allow}
  # These read what other users of the project have stored.
  - {request: GET https://api.openai.com/v1/chat/completions, expect: deny}
  - {request: GET https://api.openai.com/v1/responses/resp_1, expect: deny}
  - {request: POST https://api.openai.com/v1/files, expect: deny}
  - {request: POST https://api.openai.com/v1/fine_tuning/jobs, expect: deny}
  - {request: DELETE https://api.openai.com/v1/models/tuned, expect: deny}
  - {request: POST https://api.openai.com/v1/organization/admin_api_keys, expect: deny}
  - {request: model https://api.openai.com/v1/responses web_search, expect: deny}
  - {request: model https://api.openai.com/v1/responses mcp, expect: deny}
  - {request: model https://api.openai.com/v1/responses url, expect: deny}
  - {request: model https://api.openai.com/v1/moderations url, expect: deny}
