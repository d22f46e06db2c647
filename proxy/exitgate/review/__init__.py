"""Whatever reads audit logs."""
