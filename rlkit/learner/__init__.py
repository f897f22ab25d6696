"""The learner: the compiled gradient update, and the ways to spread it over devices, threads and workers."""
