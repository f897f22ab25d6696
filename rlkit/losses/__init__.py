from rlkit.losses.td import *  # noqa: F403
