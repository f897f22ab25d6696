import numpy as np
import pytest
from gymnasium import spaces

from rlkit.agents import A3C, DDPG, DQN, PPO, SAC
from rlkit.system.backend import keras


def _own_torso():
    layers = keras.layers
    return keras.Sequential(
        [keras.Input((3,)), layers.Dense(5, "tanh"), layers.BatchNormalization(), layers.Dropout(0.5)]
    )


VECTOR = spaces.Box(990, 1010, (3,), np.float32)
RANGES = spaces.Box(np.float32([[0, -0.01], [-1, 2]]), np.float32([[500, 0.01], [1, 3]]))
MIXED = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (2, 8, 7, 3), np.uint8),
        "cell": spaces.MultiDiscrete([100, 3], start=[10, -1]),
        "Left arm": spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Box(-1, 1, (2, 2))]),
        "name": spaces.Text(4),
        "phase": spaces.Discrete(4, start=10),
        "switches": spaces.MultiBinary(3),
    }
)
EVERY_LAYER = [
    {"name": "conv", "kind": "conv", "filters": 3, "stride": 2, "padding": "same", "activation": "elu"},
    {"name": "batch", "kind": "batch_norm", "activation": "leaky_relu"},
    {"name": "block", "kind": "residual"},
    {"name": "blur", "kind": "average_pool", "size": 3, "stride": 1, "padding": "same"},
    {"name": "overlap", "kind": "max_pool", "size": 3, "stride": 2, "padding": "same"},
    {"name": "pool", "kind": "max_pool"},
    {"name": "dense", "kind": "dense", "units": 6, "activation": "silu"},
    {"name": "layer", "kind": "layer_norm", "activation": "sigmoid"},
    {"name": "drop", "kind": "dropout"},
    {"name": "rms", "kind": "rms_norm"},
]
SMALL = {"hidden": [8], "normalize_obs": True}
AGENTS = {
    "mlp": lambda: (VECTOR, DQN, spaces.Discrete(4, start=-1), SMALL),
    "conv": lambda: (spaces.Box(0, 255, (2, 9, 10), np.uint8), DQN, spaces.Discrete(3), {"layers": EVERY_LAYER}),
    "quantiles": lambda: (VECTOR, DQN, spaces.Discrete(3), SMALL | {"quantiles": 5}),
    "sac": lambda: (VECTOR, SAC, RANGES, SMALL),
    "ppo": lambda: (VECTOR, PPO, spaces.Discrete(3), SMALL),
    "gru": lambda: (VECTOR, A3C, RANGES, SMALL | {"memory": "gru", "memory_size": 4}),
    "dict": lambda: (MIXED, A3C, spaces.MultiDiscrete([2, 3], start=[5, 0]), SMALL | {"shared": True}),
    "torso": lambda: (VECTOR, DDPG, RANGES, {"torso": _own_torso(), "normalize_obs": True}),
}


class Case:
    """A policy with random weights and statistics, and what NumPy makes of its observations."""

    def __init__(self, name):
        self.space, agent, actions, settings = AGENTS[name]()
        self.policy = agent(self.space, actions, **settings).policy
        self.rng = rng = np.random.default_rng(0)
        self.space.seed(0)
        self.mask_size = {"mlp": 4, "dict": 5}.get(name)
        self.state_size = 8 if name == "gru" else None
        for path, weight in self.policy.weights.items():
            spread = 0.5 if weight.ndim == 1 else (weight.size / weight.shape[-1]) ** -0.5
            weight[...] = rng.uniform(1, 2, weight.shape) if "variance" in path else rng.normal(0, spread, weight.shape)
        for key, array in self.policy.model.statistics.items():
            if key.endswith("shift"):
                array += rng.uniform(0, 1, array.shape) + (1000 if self.space is VECTOR else 0)
            else:
                array *= rng.uniform(0.1, 0.3, array.shape)

    def named(self, batch):
        if self.space is not MIXED:
            return {"observation": np.stack(batch)}
        arrays = {f"observation_{key}": np.stack([o[key] for o in batch]) for key in ("camera", "cell", "phase")}
        arrays |= {f"observation_left_arm_{i}": np.stack([o["Left arm"][i] for o in batch]) for i in (0, 1)}
        return arrays | {"observation_switches": np.float32([o["switches"] for o in batch])}

    def check(self, run, integer=np.int64):
        """Compares `run`, from named arrays to named arrays, with NumPy on a batch of 1 and on steps of 6."""
        for size, steps in ((1, 1), (6, 3)):
            ours, theirs = None, self.state_size and np.zeros((size, self.state_size), np.float32)
            for step in range(steps):
                batch = [self.space.sample() for _ in range(size)]
                inputs, mask = self.named(batch), None
                if self.mask_size:
                    inputs["mask"] = mask = self.rng.random((size, self.mask_size)) < 0.5
                    mask[-1] = False
                if self.state_size:
                    inputs["state"] = theirs
                found = {name: np.asarray(x) for name, x in run(inputs).items()}
                actions, ours = self.policy.act_batch(batch, ours, mask=mask)
                expected = {"action": actions} | ({"next_state": ours} if self.state_size else {})
                if step == 0:
                    rows = [self.policy.outputs(o, None if mask is None else mask[i]) for i, o in enumerate(batch)]
                    expected |= {name: np.stack([row[name] for row in rows]) for name in rows[0]}
                for name, array in expected.items():
                    assert found[name].shape == array.shape, name
                    np.testing.assert_allclose(found[name], array, rtol=1e-3, atol=2e-4, err_msg=name)
                assert found["action"].dtype == (integer if actions.dtype.kind == "i" else actions.dtype)
                theirs = found.get("next_state")


@pytest.fixture(scope="session")
def case():
    made = {}
    return lambda name: made[name] if name in made else made.setdefault(name, Case(name))
