"""Jobs, budgets and their store."""
