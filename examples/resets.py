"""DQN with periodic resets of its head (Nikishin et al., 2022). The replay buffer stays, so it soon recovers."""

import rlkit


def reset(agent):
    rlkit.reset_vars(agent, "q/online/head")
    rlkit.reset_vars(agent, "q/online/torso", keep=0.8)  # shrink and perturb
    print(f"Reset at step {agent.steps:,}")


if __name__ == "__main__":
    run = rlkit.train("dqn", "CartPole-v1", steps=15_000, hooks=[rlkit.Every(5_000, reset)])
    print(f"Mean return {rlkit.evaluate(rlkit.load_policy(run.path, last=True)).mean:.1f}")
