"""The model's `nn.functional`: the layers that have kernels or layouts of their own."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.programs import model
from tests.programs.bounds import multilinear, need
from tests.programs.samples import is_float
from tests.programs.value import Value


def _windows(x, size, stride, padding, dilation, fill):
    """`(n, c, height, width) -> (n, c, rows, columns, *size)`."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True)]
    steps = (slice(None, None, step) for step in (*stride, *dilation))
    return sliding_window_view(x, spans, axis=(2, 3))[:, :, *steps]


def _need_images(x):
    need(is_float(x.dtype) and x.ndim == 4 and x.size)


def conv2d(x, weight, stride, padding, dilation, groups):
    _need_images(x)
    need(x.dtype == weight.dtype and x.shape[1] == weight.shape[1] * groups and weight.size)
    need(np.isfinite(weight.middle).all())  # Padding may be skipped or multiplied.

    def correlate(images, filters):
        patches = _windows(images, filters.shape[2:], stride, padding, dilation, 0)
        parts = zip(np.split(patches, groups, axis=1), np.split(filters, groups), strict=True)
        sums = [np.tensordot(p, f, ((1, 4, 5), (1, 2, 3))) for p, f in parts]
        return np.moveaxis(np.concat(sums, axis=-1), -1, 1)

    return Value.between(*multilinear(correlate, [x, weight], math.prod(weight.shape[1:])))


def _pooled(reduction, fill):
    def call(x, size, stride, padding):
        _need_images(x)
        need(all(2 * p <= n for p, n in zip(padding, size, strict=True)))
        windows = x.copy_by(lambda a: _windows(a, size, stride, padding, (1, 1), fill))
        return reduction(windows, axis=(4, 5))

    return call


max_pool2d, avg_pool2d = _pooled(model.max, -np.inf), _pooled(model.mean, 0)


def relu(x):
    need(is_float(x.dtype))
    return model.maximum(x, 0)
