"""Settings: their fields, schedules, config files and recipes."""
