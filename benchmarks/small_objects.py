"""How much contrast a game's small objects, such as balls and missiles, keep in a shrunk Atari frame.

An object is a patch of at most 16 pixels that differs from the median screen of random play, so pieces of larger
ones count too. Its contrast is the largest change that it makes to any pixel, in grey levels.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.reporting import RESULTS, record
from rlkit.envs.atari import Atari
from rlkit.envs.atari_twin import area_weights

GAMES, SIZES = ("Assault", "Boxing", "Breakout", "Pong", "Qbert", "Seaquest"), (84, 42)
_STEPS, _MOST_PIXELS = 1000, 16


def screens(game: str) -> np.ndarray:
    """The grey screens of random play, before they are shrunk."""
    env: Any = Atari(f"ALE/{game}-v5", life_loss=True, start="noops_first").make_env()
    env.reset(seed=0)
    env.action_space.seed(0)
    seen = []
    for _ in range(_STEPS):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
        seen.append(env._screens[1].astype(np.float32))
    return np.array(seen)


def contrasts(seen: np.ndarray) -> dict[str, Any]:
    shrink = {size: (area_weights(seen.shape[1], size), area_weights(seen.shape[2], size).T) for size in SIZES}
    found: dict[str, list[float]] = {name: [] for name in ("screen", *map(str, SIZES))}
    for change in seen - np.median(seen, 0):
        patches, _ = ndimage.label(change)
        for number, (down, across) in enumerate(ndimage.find_objects(patches), 1):
            patch = change[down, across] * (patches[down, across] == number)
            if np.count_nonzero(patch) <= _MOST_PIXELS:
                found["screen"].append(np.abs(patch).max())
                for size, (rows, columns) in shrink.items():
                    found[str(size)].append(np.abs(rows[:, down] @ patch @ columns[across]).max())
    return {
        "objects": len(found["screen"]),
        "median": {name: round(float(np.median(x)), 1) for name, x in found.items()},
        "under_one_level": {name: round(float(np.mean(np.less(x, 1))), 4) for name, x in found.items()},
    }


def main() -> None:
    for game in GAMES:
        result = contrasts(screens(game))
        print(game, result, flush=True)
        record(RESULTS / "small_objects.json", game, result)


if __name__ == "__main__":
    main()
