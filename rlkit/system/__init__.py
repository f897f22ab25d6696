"""The operating system: process-wide side effects, the terminal, files and their limits, and the CPUs."""
