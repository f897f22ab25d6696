"""Tuned settings: one TOML file for each agent."""
