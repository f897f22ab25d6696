"""Suites of trainings, and their reports."""
