"""Steps the environment itself, and lets the agent act, remember and learn. A3C and DDPG work the same way."""

import gymnasium as gym

from rlkit.agents import DQN

env = gym.make("CartPole-v1")
agent = DQN(env.observation_space, env.action_space, seed=0, lr=1e-3, epsilon="linear:1,0.05,2000")

obs, _ = env.reset(seed=0)
metrics = {}
for step in range(1, 3001):
    action = agent.act(obs)
    next_obs, reward, terminated, truncated, _ = env.step(action)
    agent.observe(obs, action, reward, next_obs, terminated, truncated)
    metrics = agent.update() or metrics  # empty unless an update was due
    obs = env.reset()[0] if terminated or truncated else next_obs
    if step % 500 == 0 and metrics:
        print(f"Step {step}: mean Q {metrics['train/q']:.2f}")
