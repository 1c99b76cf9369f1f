"""NumPy's functions that are another's alias or a short formula, and so have no name here.

Each key is NumPy code and its value the same thing in Rushlight. The tests run both. A comment in
a value tells the user what difference remains.
"""

# Many formulas hold only for these, so a message names those that it uses.
VARIABLES = {
    "a": "a matrix",
    "b": "a matrix",
    "x": "a vector",
    "y": "a vector",
    "i": "a vector of indices",
    "n": "an integer",
    "k": "an integer",
}

FORMULAS = {
    "append(x, y)": "rl.concat([x, y], axis=None)",
    "argpartition(x, 0)[:1]": "rl.topk(x, 1, largest=False).indices",
    "around(x, k)": "rl.round(x, k)",
    "array_equal(x, y)": "x.shape == y.shape and bool((x == y).all())",
    "ascontiguousarray(a)": "a.copy()",
    "block([[a, b], [b, a]])": "rl.concat([rl.concat([a, b], 1), rl.concat([b, a], 1)])",
    "cbrt(x)": "rl.sign(x) * abs(x) ** (1 / 3)",
    "compress(x > 0, y)": "y[x > 0]",
    "conjugate(x)": "rl.conj(x)",
    "copy(x)": "x.copy()",
    "correlate(x, y, 'full')": "rl.convolve(x, y.conj()[::-1], 'full')",
    "degrees(x)": "x * (180 / rl.pi)",
    "delete(x, i)": "x[rl.isin(rl.arange(len(x)), i % len(x), invert=True)]",
    "digitize(y, np.sort(x))": "rl.searchsorted(rl.sort(x), y, side='right')",
    "divmod(x, y)": "divmod(x, y)",
    "dstack([a, b])": "rl.stack([a, b], axis=2)",
    "flatnonzero(a)": "rl.nonzero(a.flatten())[0]",
    "geomspace(1, 8, n)": "rl.exp(rl.linspace(rl.log(1), rl.log(8), n))",
    "identity(n)": "rl.eye(n)",
    "insert(x, k, y)": "rl.concat([x[:k], y, x[k:]])",
    "intersect1d(x, y)": "rl.unique_values(x[rl.isin(x, y)])",
    "invert(i)": "~i",
    "issubdtype(x.dtype, np.floating)": "rl.isdtype(x.dtype, 'real floating')",
    "left_shift(i, k)": "i << k",
    "lexsort([x, y])": "rl.argsort(x)[rl.argsort(y[rl.argsort(x)])]",
    "matvec(a, x)": "(a @ x[..., None])[..., 0]",
    "mod(x, y)": "x % y",
    "nanargmax(x)": "rl.argmax(x == rl.nanmax(x))",
    "nanargmin(x)": "rl.argmax(x == rl.nanmin(x))",
    "nancumsum(x)": "rl.cumulative_sum(rl.where(rl.isnan(x), 0, x))",
    "nanpercentile(x, 25)": "rl.nanquantile(x, 0.25)",
    "nanprod(x)": "rl.prod(rl.where(rl.isnan(x), 1, x))",
    "ndim(a)": "a.ndim",
    "partition(x, 0)[:1]": "rl.topk(x, 1, largest=False).values",
    "percentile(x, 25)": "rl.quantile(x, 0.25)",
    "polyfit(x, y, k)": "rl.linalg.lstsq(x[:, None] ** rl.arange(k, -1, -1), y).solution",
    "power(x, k)": "x**k",
    "promote_types(x.dtype, y.dtype).name": "rl.result_type(x, y).name",
    "ptp(x)": "x.max() - x.min()",
    "radians(x)": "x * (rl.pi / 180)",
    "right_shift(i, k)": "i >> k",
    "rint(x)": "rl.round(x)  # integers stay so",
    "setdiff1d(x, y)": "rl.unique_values(x[~rl.isin(x, y)])  # keeps each NaN",
    "shape(a)": "a.shape",
    "size(a)": "a.size",
    "tri(n)": "rl.tril(rl.ones((n, n)))",
    "tril_indices(n)": "rl.nonzero(rl.tril(rl.ones((n, n))))",
    "triu_indices(n)": "rl.nonzero(rl.triu(rl.ones((n, n))))",
    "union1d(x, y)": "rl.unique_values(rl.concat([x, y]))  # keeps each NaN",
    "unravel_index(i, (n, k))": "divmod(i, k)",
    "vander(x, n)": "x[:, None] ** rl.arange(n - 1, -1, -1)",
    "linalg.cond(a)": "rl.linalg.matrix_norm(a, ord=2) / rl.linalg.matrix_norm(a, ord=-2)",
    "linalg.multi_dot([a, b, a])": "rl.einsum('ij,jk,kl', a, b, a)",
    "bool_": "rl.bool",
    "copyto(x, y)": "x[...] = y",
    "fill_diagonal(a, k)": "j = rl.arange(min(a.shape)); a[j, j] = k",
    "put_along_axis(a, indices, k, 1)": "a[rl.arange(len(a))[:, None], indices] = k",
    "putmask(x, x > 0, y)": "x[...] = rl.where(x > 0, y, x)",
    "random.rand(n, k)": "rl.random.uniform(size=(n, k))",
    "random.randint(k, n, shape)": "rl.random.integers(k, n, size=shape)",
    "random.randn(n, k)": "rl.random.normal(size=(n, k))",
    "random.random(shape)": "rl.random.uniform(size=shape)",
    "random.shuffle(x)": "x[...] = rl.random.permutation(x)",
    "random.standard_normal(shape)": "rl.random.normal(size=shape)",
}

# Methods that do not exist.
METHODS = {
    "a.conjugate()": "a.conj()",
    "a.fill(k)": "a[...] = k",
    "a.flat[i]": "a.flatten()[i]",
    "x.searchsorted(y)": "rl.searchsorted(x, y)",
    "a.tobytes()": "a.numpy().tobytes()",
}

# Calls of methods that PyTorch takes too, with another meaning. They raise.
NAMESAKES = {
    **{f"a.{name}(axis)": f"a.{name}(axis=axis)" for name in ("max", "min")},
    **{f"a.{name}(axis)": f"a.{name}(axis, correction=0)" for name in ("std", "var")},
    "a.sort()": "a[...] = a.sort(axis=-1)",
    "a.nonzero()": "rl.nonzero(a)",
    "a.repeat(n)": "rl.repeat(a, n)",
    "a.repeat(n, axis)": "a.repeat(n, axis=axis)",
    "a.transpose(0, 1)": "a",
}

COUNTERPARTS = {
    "array": "rl.tensor(data)",
    "ndarray": "rl.Tensor",
    "random.default_rng": "rl.random.Generator(seed)",
}
