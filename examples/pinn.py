"""Solve a damped oscillator with a physics-informed network, and plot it beside the exact solution.

The network sees no data. It is trained only to satisfy u'' + 2 d u' + w^2 u = 0, from u(0) = 1 and
u'(0) = 0.
"""

import argparse
import math

from matplotlib.figure import Figure

import rushlight as rl
from rushlight import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--plot", default="pinn.png")
options = parser.parse_args()

DAMPING, FREQUENCY = 1.0, 8.0

rl.random.seed(0)
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = optim.Adam(network.parameters(), lr=1e-2, betas=(0.9, 0.99))
schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)


def solution(t):
    """u at one time. Whatever the network gives, this form meets both initial conditions."""
    return 1 + rl.tanh(4 * t) ** 2 * network(4 * t[None] - 2)[0]


def residual(t):
    velocity = rl.grad(solution)
    return rl.grad(velocity)(t) + 2 * DAMPING * velocity(t) + FREQUENCY**2 * solution(t)


def exact(t):
    turn = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return rl.exp(-DAMPING * t) * (rl.cos(turn * t) + DAMPING / turn * rl.sin(turn * t))


@rl.compile
def step(times):
    optimizer.zero_grad()
    loss = (rl.vmap(residual)(times) ** 2).mean()
    loss.backward()
    optimizer.step()
    return loss


training_times = rl.linspace(0, 1, 64)
for number in range(1, options.steps + 1):
    loss = step(training_times)
    schedule.step()
    if number % 1000 == 0:
        print(f"step {number}: mean squared residual {loss.item():.2e}")

times = rl.linspace(0, 1, 500)
with rl.no_grad():
    found = rl.vmap(solution)(times)
error = found - exact(times)
print(f"largest error {rl.abs(error).max().item():.2e}")

figure = Figure(figsize=(7, 5), layout="constrained")
top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
top.plot(times.numpy(), exact(times).numpy(), color="lightgrey", linewidth=5, label="exact")
top.plot(times.numpy(), found.numpy(), label="network")
top.set(ylabel="u", title="A damped oscillator")
top.legend()
bottom.plot(times.numpy(), error.numpy())
bottom.set(xlabel="t", ylabel="network - exact")
figure.savefig(options.plot)
print(f"plotted in {options.plot}")
