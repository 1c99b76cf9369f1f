"""Swing a pendulum up by proximal policy optimisation, with a squashed Gaussian policy."""

import argparse

import numpy as np

import rushlight as rl
from rushlight import nn, optim
from rushlight.distributions import (
    AffineTransform,
    Independent,
    Normal,
    TanhTransform,
    TransformedDistribution,
    kl_divergence,
)
from rushlight.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--iterations", type=int, default=40)
parser.add_argument("--steps", type=int, default=200, help="of each episode")
options = parser.parse_args()

PENDULUMS, TORQUE = 32, 2.0
DISCOUNT, SMOOTHING, CLIP, EPOCHS, MINIBATCH = 0.95, 0.95, 0.2, 8, 400


class Pendulums:
    """Rods that are too heavy to lift at once. Upright and still is worth 0, and all else less."""

    def __init__(self, rng):
        self.angle, self.spin = rng.uniform(-np.pi, np.pi, PENDULUMS), rng.uniform(-1, 1, PENDULUMS)

    def observe(self):
        state = np.stack([np.cos(self.angle), np.sin(self.angle), self.spin / 4], axis=1)
        return rl.tensor(state, dtype=rl.float32)

    def step(self, torque):
        offset = (self.angle + np.pi) % (2 * np.pi) - np.pi
        cost = offset**2 + 0.1 * self.spin**2 + 0.001 * torque**2
        self.spin = np.clip(self.spin + 0.05 * (15 * np.sin(self.angle) + 3 * torque), -8, 8)
        self.angle = self.angle + 0.05 * self.spin
        return rl.tensor(-cost, dtype=rl.float32)


def network():
    return nn.Sequential(
        nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    )


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = network(), network()
        self.log_std = nn.Parameter(rl.zeros(1))

    def gaussian(self, states):
        return Independent(Normal(self.actor(states), self.log_std.exp()), 1)

    def policy(self, states):
        squash = [TanhTransform(cache_size=1), AffineTransform(0.0, TORQUE, cache_size=1)]
        return TransformedDistribution(self.gaussian(states), squash)

    def value(self, states):
        return self.critic(states).squeeze(-1)


@rl.no_grad()
def collect(agent, world):
    """One episode of each pendulum: its columns for `improve`, and its mean return."""
    rollout = []
    for _ in range(options.steps):
        state = world.observe()
        policy = agent.policy(state)
        # At the very bound, the squashing could not be undone.
        action = policy.sample().clamp(-0.9999 * TORQUE, 0.9999 * TORQUE)
        rollout.append((state, action, policy.log_prob(action), world.step(action.numpy()[:, 0])))
    states, actions, log_probs, rewards = map(rl.stack, zip(*rollout, strict=True))
    values = agent.value(rl.cat([states, world.observe().unsqueeze(0)]))
    errors = rewards / 10 + DISCOUNT * values[1:] - values[:-1]
    advantages, running = rl.zeros_like(rewards), 0
    for t in reversed(range(options.steps)):
        advantages[t] = running = errors[t] + DISCOUNT * SMOOTHING * running
    columns = states, actions, log_probs, advantages, advantages + values[:-1]
    return [x.flatten(0, 1) for x in columns], rewards.sum(dim=0).mean().item()


def improve(agent, optimizer, states, actions, log_probs, advantages, returns):
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=1) + 1e-8)
    ratio = (agent.policy(states).log_prob(actions) - log_probs).exp()
    gain = rl.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
    loss = F.mse_loss(agent.value(states), returns) - gain
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
    optimizer.step()


rl.manual_seed(0)
rng, agent = np.random.default_rng(0), Agent()
optimizer = optim.Adam(agent.parameters(), lr=2e-3)
schedule = optim.lr_scheduler.PolynomialLR(optimizer, options.iterations, power=0.5)
for iteration in range(1, options.iterations + 1):
    columns, score = collect(agent, Pendulums(rng))
    with rl.no_grad():
        before = agent.gaussian(columns[0])
    for _ in range(EPOCHS):
        for rows in rl.randperm(len(columns[0])).split(MINIBATCH, dim=0):
            improve(agent, optimizer, *(x[rows] for x in columns))
    schedule.step()
    with rl.no_grad():
        moved = kl_divergence(before, agent.gaussian(columns[0])).mean().item()
    print(f"iteration {iteration}: return {score:.0f}, divergence {moved:.4f}")
