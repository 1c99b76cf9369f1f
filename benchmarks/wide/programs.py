"""Array programs in NumPy's spelling. `xp` is a library's `namespace`."""

import math
from types import SimpleNamespace

import numpy as np

_SHARED = "abs acos atan2 concat cos exp fft log roll sin sqrt tanh where zeros_like"
# Those that some library spells in its own way.
_VARYING = "argsort astype cumsum erf float32 normal permute_dims smallest sort"


def namespace(module, **own):
    """What the programs call: `own` functions, and otherwise those of `module`.

    `smallest(x, k)` gives the positions of each row's `k` least, in order. `argsort` is stable.
    `normal(seed, shape)` draws float32, and may leave the seed to a generator of its own.
    """
    names = {*_SHARED.split(), *_VARYING.split()} - own.keys()
    return SimpleNamespace(**{name: getattr(module, name) for name in names}, **own)


def heat(xp, u):
    for _ in range(10):
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        u = u + 0.2 * (around - 4 * u)
    return u


def edges(xp, image):
    rows = image[:-2] + 2 * image[1:-1] + image[2:]
    columns = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return xp.sqrt((rows[:, 2:] - rows[:, :-2]) ** 2 + (columns[2:] - columns[:-2]) ** 2)


def n_body(xp, places, masses):
    offsets = places[None] - places[:, None]
    pulls = masses * ((offsets**2).sum(axis=-1) + 0.01) ** -1.5
    return (offsets * pulls[..., None]).sum(axis=1)


def _squared_distances(a, b):
    return (a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1)


def k_means(xp, points, labels):
    centres = points[: len(labels)]
    for _ in range(3):
        nearest = _squared_distances(points, centres).argmin(axis=1)
        members = xp.astype(nearest[:, None] == labels, xp.float32)
        centres = members.T @ points / members.sum(axis=0)[:, None]
    return centres


def neighbours(xp, queries, points, values):
    return values[xp.smallest(_squared_distances(queries, points), 10)].mean(axis=1)


def black_scholes(xp, spot, strike, years):
    def below(x):
        return 0.5 * (1 + xp.erf(x / math.sqrt(2)))

    rate, volatility = 0.02, 0.3
    spread = volatility * xp.sqrt(years)
    d = (xp.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * below(d) - strike * xp.exp(-rate * years) * below(d - spread)


def oscillator(xp, t):
    return xp.tanh(xp.exp(-0.3 * t) * xp.sin(25 * t))


def great_circles(xp, north, east):
    """The distance and the bearing from each place to each other."""
    a, b, apart = north[:, None], north, east - east[:, None] + 0.01
    cosine = xp.sin(a) * xp.sin(b) + xp.cos(a) * xp.cos(b) * xp.cos(apart)
    bearing = xp.atan2(
        xp.sin(apart) * xp.cos(b), xp.cos(a) * xp.sin(b) - xp.sin(a) * xp.cos(b) * xp.cos(apart)
    )
    return xp.acos(0.999 * cosine) * xp.abs(bearing % (2 * math.pi) - math.pi)


def sorted_rows(xp, x):
    return xp.sort(x)


def ranking(xp, scores, values):
    return values[xp.argsort(scores)]


def spectrogram(xp, sound, window):
    hops = sound.reshape(len(sound), -1, len(window) // 2)
    frames = xp.concat([hops[:, :-1], hops[:, 1:]], axis=-1)
    return xp.log(xp.abs(xp.fft.rfft(frames * window)) ** 2 + 1e-2)


def mandelbrot(xp, c):
    z, counts = xp.zeros_like(c), xp.zeros_like(c.real)
    for _ in range(30):
        inside = xp.abs(z) <= 2
        z = xp.where(inside, z * z + c, z)
        counts = counts + xp.astype(inside, xp.float32)
    # Rounding moves a few points of the boundary.
    return counts.mean(axis=1)


def monte_carlo(xp, seed):
    """The mean price along random paths. The libraries' draws differ, but not their means."""
    steps = 0.005 * xp.normal(seed, (20_000, 100))
    return xp.exp(xp.cumsum(steps, 1)).mean(axis=0)


def preprocessing(xp, images, mean, deviation):
    linear = (xp.astype(images[:, 16:-16, 16:-16], xp.float32) / 255) ** 2.2
    return xp.permute_dims((linear - mean) / deviation, (0, 3, 1, 2)).reshape(len(images), -1)


def transpose(xp, x):
    return x.T.reshape(-1)


def symmetrised(xp, x):
    return (x + x.T) / 2


def plane(side):
    """The part of the complex plane that holds the Mandelbrot set."""
    real, imaginary = np.linspace(-2, 1, side), np.linspace(-1.5, 1.5, side)
    return (real + 1j * imaginary[:, None]).astype(np.complex64)


def sinkhorn(xp, a, b):
    """Optimal transport between two clouds of points."""
    closeness, u = xp.exp(-_squared_distances(a, b) / 8), xp.zeros_like(a[:, 0]) + 1
    for _ in range(10):
        v = 1 / (closeness.T @ u)
        u = 1 / (closeness @ v)
    return u


def life(xp, board):
    for _ in range(8):
        rows = board + xp.roll(board, 1, 0) + xp.roll(board, -1, 0)
        near = rows + xp.roll(rows, 1, 1) + xp.roll(rows, -1, 1) - board
        board = xp.astype((near == 3) | ((near == 2) & (board == 1)), board.dtype)
    return xp.astype(board, xp.float32)


def skeletons(xp, joints, points):
    """Chains of 4 x 4 transforms, one chain for each point."""
    placed = joints[0]
    for joint in joints[1:]:
        placed = placed @ joint
    return (placed @ points)[..., 0]
