"""One Atari game, preprocessed as ALE's vector environment does it, which itself cannot render."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.errors import EnvError, SpaceError

FRAME_SKIP = 4  # emulator frames a step


def area_weights(source: int, target: int) -> np.ndarray:
    """Returns the (target, source) matrix that averages the source pixels under each target pixel."""
    edges = np.linspace(0, source, target + 1)
    covered = np.clip(edges[:, None] - np.arange(source), 0, 1)
    return (np.diff(covered, axis=0) * target / source).astype(np.float32)


class AtariTwin(gym.Env[np.ndarray, Any]):
    """One Atari game, with whole games as episodes and raw rewards. `Atari.make_env` makes it.

    FIRE replaces the action for the first `serve_steps` steps of a game and, with `serve_each_life`, of each life.
    """

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(
        self,
        *,
        game: str,
        size: int,
        frames: int,
        repeat_action_probability: float,
        full_action_space: bool,
        noop_max: int,
        use_fire_reset: bool,
        max_num_frames_per_episode: int,
        serve_steps: int,
        serve_each_life: bool,
        render_mode: str | None = None,
    ) -> None:
        from ale_py import Action, ALEInterface, LoggerMode, roms

        if render_mode not in (None, *self.metadata["render_modes"]):
            raise EnvError(f"An Atari game has no render mode {render_mode!r}. Choose rgb_array or human.")
        self.render_mode = render_mode

        ALEInterface.setLoggerMode(LoggerMode.Error)  # before the first interface, which prints a banner
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", repeat_action_probability)
        self.ale.setBool("display_screen", render_mode == "human")
        self._rom = roms.get_rom_path(game)
        self.ale.loadROM(self._rom)

        self._actions = self.ale.getLegalActionSet() if full_action_space else self.ale.getMinimalActionSet()
        self._opening = [Action.FIRE] if use_fire_reset and Action.FIRE in self._actions else []
        self._noop, self._noop_max = Action.NOOP, noop_max
        self._fire, self._serve_steps = Action.FIRE, serve_steps if Action.FIRE in self._actions else 0
        self._serve_each_life = serve_each_life
        self._serving = 0  # the steps for which FIRE has yet to be held
        self._max_frames = max_num_frames_per_episode
        self._played = 0  # frames of this game, not counting those of the reset

        height, width = self.ale.getScreenDims()
        self._rows, self._columns = area_weights(height, size), area_weights(width, size).T
        self._screens = np.zeros((2, height, width), np.uint8)  # a step's last two, newest last
        self._stack = np.zeros((frames, size, size), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, self._stack.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.setInt("random_seed", seed % 2**31)
            self.ale.loadROM(self._rom)  # ALE reads its seed only here
        self.ale.reset_game()

        # The wait is in single frames and below `noop_max`; pressing fire counts as one of them.
        wait = int(self.np_random.integers(max(self._noop_max, 1)))
        for action in self._opening + [self._noop] * (wait - len(self._opening)):
            self.ale.act(action)
            if self.ale.game_over():
                self.ale.reset_game()

        self._played, self._serving = 0, self._serve_steps
        self._stack[:] = 0
        self._screens[0] = 0
        self.ale.getScreenGrayscale(self._screens[1])
        return self._observe(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._actions):
            raise SpaceError(f"The action {action} is not in {self.action_space}.")
        pressed = self._fire if self._serving else self._actions[action]
        self._serving = max(self._serving - 1, 0)
        reward, lives = 0.0, self.ale.lives()
        for slot in range(2 - FRAME_SKIP, 2):
            reward += self.ale.act(pressed)
            self._played += 1
            terminated = self.ale.game_over()
            truncated = not terminated and self._played >= self._max_frames
            if terminated or truncated:
                break  # before looking, as in the vector environment: the last screen is never seen
            if slot >= 0:
                self.ale.getScreenGrayscale(self._screens[slot])
        if self._serve_each_life and 0 < self.ale.lives() < lives:
            self._serving = self._serve_steps
        return self._observe(), reward, terminated, truncated, self._info()

    def render(self) -> Any:
        """The full-colour screen in `rgb_array` mode. In `human` mode ALE draws its own window."""
        return self.ale.getScreenRGB() if self.render_mode == "rgb_array" else None

    def _observe(self) -> np.ndarray:
        """Pushes a frame: the brighter of two screens, since games draw some objects on every other one."""
        pooled = np.maximum(self._screens[0], self._screens[1], out=self._screens[1])
        self._stack[:-1] = self._stack[1:]
        self._stack[-1] = np.rint(self._rows @ pooled @ self._columns)
        return self._stack.copy()

    def _info(self) -> dict[str, Any]:
        return {"lives": self.ale.lives(), "episode_frame_number": self.ale.getEpisodeFrameNumber()}
