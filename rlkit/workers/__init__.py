"""Workers: the one in the learner's process, a pool of remote ones, and the runtimes that those run in."""
