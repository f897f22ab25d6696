import numpy as np

from rlkit.policy.heads import Categorical
from rlkit.spaces.actions import action_encoder_for


def test_a_large_batch_gets_the_actions_that_its_rows_would_get_in_turn():
    encoder = action_encoder_for({"kind": "discrete", "shape": [], "dtype": "int64", "sizes": [3], "starts": [0]})
    logits, rng = np.random.default_rng(0).normal(size=(500, 3)), np.random.default_rng(1)
    in_turn = [Categorical().sample(encoder, {"logits": row[None]}, None, rng)[0] for row in logits]
    together = Categorical().sample(encoder, {"logits": logits}, None, np.random.default_rng(1))
    np.testing.assert_array_equal(together, in_turn)
