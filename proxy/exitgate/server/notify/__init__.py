"""`--notify`: held requests, exhausted budgets and rejected policies, sent as Standard Webhooks."""
