"""Learning from a dataset: offline updates, and a replay that is mixed with recorded transitions."""

from __future__ import annotations

from rlkit.agent.trainer import Trainer
from rlkit.errors import SettingError
from rlkit.experience.cloning import Cloning
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.mixed_replay import MixedReplay
from rlkit.experience.replay import Replay


class OfflineTrainer:
    """An offline trainer gives a new trainer a dataset, and runs its updates on that dataset alone.

    An agent with replay keeps its own losses, and mixes the dataset into its batches. Any other clones the dataset's
    behaviour, with the Plan's `cloning` objective.

    Args:
        trainer: The agent's trainer, before it has taken any rollout.
        dataset: The recorded episodes.
        fraction: The fraction of each replayed batch that comes from the dataset, while learning online.
        has_offline_updates: Whether the run has any. The policy is then trained before its first step, and so skips
            any random actions at the start.
    """

    def __init__(self, trainer: Trainer, dataset: Dataset, fraction: float, has_offline_updates: bool) -> None:
        self._trainer, self._learner, plan = trainer, trainer.learner, trainer.plan
        self._source: MixedReplay | Cloning
        if isinstance(trainer.source, Replay):
            if plan.info_keys:
                raise SettingError(
                    f"This agent learns from info[{plan.info_keys[0]!r}], which a dataset does not hold. "
                    "Leave dataset out."
                )
            self._source = trainer.source = MixedReplay(trainer.source, dataset, fraction, has_offline_updates)
        elif plan.cloning is not None:
            self._source = Cloning(dataset, trainer.source.context)
            self._learner = trainer.learners["cloner"] = trainer.factory.for_cloning(plan.cloning)
        else:
            raise SettingError(
                "This agent cannot learn from a dataset: its Plan has neither a Replay nor a cloning objective. "
                "Give it one, or use dqn, td3, sac or ppo."
            )
        # A dataset without rewards says nothing about their scale.
        measured = trainer.normalizer if dataset.rewards.any() else trainer.normalizer.observations
        for rollout in dataset.rollouts():
            trainer.normalizer.merge(measured.measure(rollout))
        if has_offline_updates:
            trainer.exploration = trainer.exploration.without_random_start()
            # Offline updates join the best steps of many episodes, into returns that none of them shows.
            rewards = trainer.normalizer.rewards
            rewards.make_room(rewards.clip(dataset.rewards), rewards.value_range.gamma * ~dataset.terminals)
        trainer.refresh()

    def learn(self, most: int) -> None:
        """Runs one burst of up to `most` updates on the dataset alone, to its end."""
        trainer = self._trainer
        burst = self._source.offline_burst(most, trainer.global_step)
        trainer.start_burst(burst, self._learner)
        trainer.finish()
        trainer.offline_updates += burst.count
