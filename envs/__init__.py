"""Making, checking and stepping environments. Importing this package itself imports nothing."""
