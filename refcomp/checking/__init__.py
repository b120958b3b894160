"""`check` and `verify`: schedules, passes and whole models against the oracle."""
