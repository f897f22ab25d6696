"""The built-in suites, in TOML."""
