"""The `--control` listener, through which an orchestrator starts jobs and answers held requests."""
