"""The audit log: its records, its writer, its seals and their verification."""
