"""The policy file: its model, loading, matching and decisions. Decisions are pure."""
