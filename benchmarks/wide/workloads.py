"""The rows of the wide suite, and their inputs."""

import numpy as np

from benchmarks.shapes.loops import CLASSES
from benchmarks.wide import networks, programs
from benchmarks.workloads import Workload

# No row may be slower than this, plain or compiled.
WORST = 0.9


def normal(*shape, dtype=np.float32):
    return lambda rng: rng.standard_normal(shape, dtype)


def uniform(low, high, *shape, dtype=np.float32):
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def integers(count, *shape, dtype=np.int64):
    return lambda rng: rng.integers(count, size=shape, dtype=dtype)


def given(make, *arguments):
    return lambda rng: make(*arguments)


def labels(*shape):
    return integers(CLASSES, *shape)


def clustered(count, clusters, width):
    """Points far from any tie between two centres. The first lie one in each cluster."""

    def draw(rng):
        centres = 4 * normal(clusters, width)(rng)
        return centres[np.arange(count) % clusters] + normal(count, width)(rng)

    return draw


def on_a_grid(count, width):
    """Points whose distances are exact in float32, so that no rounding reorders them."""
    return lambda rng: rng.integers(-256, 256, (count, width)).astype(np.float32)


def _row(name, kind, inputs, **options):
    def arrays(rng):
        return [draw(rng) for draw in inputs]

    return Workload(name, kind, arrays, WORST, options)


def step(name, network, *batch, **options):
    return _row(name, "wide_training", batch, network=network, **options)


def program(name, function, *inputs):
    return _row(name, "wide_program", inputs, program=function)


def _graph(nodes, edges):
    return labels(nodes), normal(nodes, 64), integers(nodes, edges), integers(nodes, edges)


def _options(count, dtype):
    return [uniform(*ends, count, dtype=dtype) for ends in ((50, 150), (50, 150), (0.1, 3))]


WIDE = [
    step("CIFAR ResNet", networks.resnet, labels(32), normal(32, 3, 32, 32)),
    step("MobileNet blocks", networks.mobilenet, labels(16), normal(16, 3, 64, 64)),
    step("U-Net", networks.u_net, labels(4, 64, 64), normal(4, 3, 64, 64)),
    step("adaptive pooling", networks.adaptive_pooling, labels(32), normal(32, 3, 32, 32)),
    step("ViT", networks.vision_transformer, labels(16), normal(16, 3, 32, 32)),
    step("dilated Conv1d", networks.dilated, normal(8, 1, 2000), normal(8, 1, 2000)),
    step("GRU", networks.gru, labels(32 * 50), integers(1000, 32, 50)),
    step("graph convolution", networks.graph_convolution, *_graph(10_000, 50_000)),
    step("graph attention", networks.graph_attention, *_graph(10_000, 50_000)),
    step("embedding table", networks.embedding_table, labels(512), integers(200_000, 512, 16)),
    step("sparse table", networks.sparse_table, normal(512, 32), integers(1_000_000, 512, 16)),
    step("50,000-way head", networks.large_head, integers(50_000, 128), normal(128, 64)),
    step("PINN", networks.pinn, uniform(-1, 1, 4096, 2), differentiates_twice=True),
    step(
        "float64 MLP",
        networks.double_precision,
        *(normal(1024, width, dtype=np.float64) for width in (1, 32)),
    ),
    program("heat stencil", programs.heat, normal(1000, 1000)),
    program("Sobel edges", programs.edges, normal(1500, 2000)),
    program("n-body", programs.n_body, normal(1000, 3), uniform(0, 1, 1000)),
    program("k-means", programs.k_means, clustered(50_000, 32, 16), given(np.arange, 32)),
    program(
        "nearest neighbours",
        programs.neighbours,
        *(on_a_grid(500, 32), on_a_grid(10_000, 32), normal(10_000)),
    ),
    program("option pricing", programs.black_scholes, *_options(2_000_000, np.float32)),
    program("option pricing, float64", programs.black_scholes, *_options(1_000_000, np.float64)),
    program("oscillator, float64", programs.oscillator, uniform(0, 9, 10**6, dtype=np.float64)),
    program(
        "great circles", programs.great_circles, uniform(-1.5, 1.5, 1000), uniform(-3, 3, 1000)
    ),
    program("sorting rows", programs.sorted_rows, normal(2000, 1000)),
    program("ranking", programs.ranking, normal(500_000), normal(500_000)),
    program("spectrogram", programs.spectrogram, normal(16, 160_000), uniform(0, 1, 512)),
    program("Mandelbrot", programs.mandelbrot, given(programs.plane, 512)),
    program("Monte Carlo paths", programs.monte_carlo, integers(1000, 1)),
    program(
        "image preprocessing",
        programs.preprocessing,
        *(integers(256, 16, 256, 256, 3, dtype=np.uint8), uniform(0, 1, 3), uniform(0.2, 1, 3)),
    ),
    program("transpose", programs.transpose, normal(2048, 3000)),
    program("x + x.T", programs.symmetrised, normal(2000, 2000)),
    step("denoiser", networks.denoiser, *[normal(16, 3, 32, 32)] * 2),
    step("grouped blocks", networks.grouped_blocks, labels(16), normal(16, 3, 96, 96)),
    step("video", networks.video, labels(4), normal(4, 3, 16, 32, 32)),
    step("recommender", networks.recommender, labels(2048), integers(20_000, 2048, 12)),
    program("Sinkhorn", programs.sinkhorn, normal(1500, 3), normal(1500, 3)),
    program("Game of Life", programs.life, integers(2, 1500, 1500, dtype=np.uint8)),
    program("skeletons", programs.skeletons, normal(6, 50_000, 4, 4), normal(50_000, 4, 1)),
]
