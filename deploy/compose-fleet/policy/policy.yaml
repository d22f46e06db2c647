version: 1

secrets:
  ANTHROPIC_API_KEY: {env: ANTHROPIC_API_KEY}

services:
  model:
    preset: anthropic@2
    secrets: [ANTHROPIC_API_KEY]
    # For both gates together.
    rate: 120/min
