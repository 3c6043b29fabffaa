"""The names of release 0.1.0 that have moved or lost their job. Nothing else imports this."""
