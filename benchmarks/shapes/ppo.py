"""Proximal policy optimisation on CartPole, written once as in `loops`."""

import math

import numpy as np

from benchmarks.shapes.loops import initialised

ROLLOUT, MINIBATCH, EPOCHS = 256, 64, 4
DISCOUNT, SMOOTHING, CLIP = 0.99, 0.95, 0.2


class CartPole:
    """A pole of 0.1 kg and 1 m on a cart of 1 kg, pushed with 10 N for 20 ms at a time."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.reset()

    def reset(self):
        self.state = self.rng.uniform(-0.05, 0.05, 4).astype(np.float32)

    def step(self, action):
        """Whether the episode has ended, in which case another begins."""
        _, speed, angle, spin = self.state.tolist()
        sin, cos = math.sin(angle), math.cos(angle)
        push = ((10 if action else -10) + 0.05 * spin**2 * sin) / 1.1
        turning = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        rates = np.float32([speed, push - 0.05 * turning * cos / 1.1, spin, turning])
        self.state = self.state + 0.02 * rates
        ended = abs(self.state[0]) > 2.4 or abs(self.state[2]) > math.radians(12)
        if ended:
            self.reset()
        return ended


def _advantages(values, ended):
    """Generalised advantage estimates, for a reward of 1 at each step."""
    advantages, running = np.empty(ROLLOUT, np.float32), 0
    for t in reversed(range(ROLLOUT)):
        discount = 0 if ended[t] else DISCOUNT
        running = 1 + discount * (values[t + 1] + SMOOTHING * running) - values[t]
        advantages[t] = running
    return advantages


def iteration(lib, wrap):
    """A step that collects a rollout and learns from it.

    The libraries draw different numbers, so the steps that are compared take `script`'s actions
    in place of those that they sample.
    """
    nn, world, rng = lib.nn, CartPole(), np.random.default_rng(0)

    def network(outputs):
        layers = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        return initialised(lib, nn.Sequential(*layers))

    policy, critic = network(2), network(1)
    optimizer = lib.adam([*policy.parameters(), *critic.parameters()], lr=3e-4)

    @lib.no_grad()
    def collect(script):
        rollout = []
        for t in range(ROLLOUT):
            state = world.state
            choice = lib.categorical(policy(lib.tensor(state)))
            action = choice.sample() if script is None else lib.tensor(script[t])
            taken, log_prob = action.item(), choice.log_prob(action).item()
            rollout.append((state, taken, np.float32(log_prob), world.step(taken)))
        states, actions, log_probs, ended = map(np.array, zip(*rollout, strict=True))
        values = critic(lib.tensor(np.vstack([states, world.state]))).numpy()[:, 0]
        advantages = _advantages(values, ended)
        scaled = (advantages - advantages.mean()) / advantages.std()
        return states, actions, log_probs, scaled, advantages + values[:-1]

    @wrap
    def learn(states, actions, log_probs, advantages, returns):
        choice = lib.categorical(policy(states))
        ratio = (choice.log_prob(actions) - log_probs).exp()
        gain = lib.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages).mean()
        error = nn.functional.mse_loss(critic(states)[:, 0], returns)
        optimizer.zero_grad()
        (0.5 * error - gain - 0.01 * choice.entropy().mean()).backward()
        optimizer.step()
        return gain, error

    def step(script):
        columns = collect(script)
        for _ in range(EPOCHS):
            for rows in rng.permutation(ROLLOUT).reshape(-1, MINIBATCH):
                gain, error = learn(*(lib.tensor(column[rows]) for column in columns))
        # On the scale of the gain, so that neither hides a disagreement in the other.
        return gain.item(), math.log(error.item()) / 10

    return step
