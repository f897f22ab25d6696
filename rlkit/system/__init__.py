"""The operating system: child processes, the terminal, files and their limits, and the CPUs.

Every side effect that rlkit has on the whole process is made in this package, and docs/embedding.md lists them.
"""
