"""One thin module a command. Nothing else imports this package."""
