"""Benchmark suites, and their reports."""
