"""PyTorch's calls, and the same thing in Rushlight.

Each key and each value is code. The parity tests run both, and compare values, dtypes, gradients
and writes. A comment in a value tells the user what difference remains.
"""

_LIKE_X = "dtype=x.dtype, device=x.device"
_CUTS = "rl.split(x, range(size, x.shape[axis], size), axis)"
_ON_MASK = "x[rl.broadcast_to(mask, x.shape)]"
_FLOATS = {"bfloat16": "bfloat16", "half": "float16", "float": "float32", "double": "float64"}
_INTEGERS = {"int": "int32", "long": "int64"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}

METHODS = {
    **{f"x.{name}(y)": f"x {sign} y" for name, sign in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"x.{name}_(y)": f"x {sign}= y" for name, sign in _ARITHMETIC.items()},
    **{f"x.{name}()": f"x.to(rl.{dtype})" for name, dtype in _FLOATS.items()},
    **{f"x.{name}()": f"x.to(rl.{dtype})  # NaN gives 0" for name, dtype in _INTEGERS.items()},
    "x.add(y, alpha=factor)": "x + factor * y",
    "x.add_(y, alpha=factor)": "x += factor * y",
    "x.addcdiv_(y, z, value=factor)": "x += factor * y / z",
    "x.addcmul_(y, z, value=factor)": "x += factor * y * z",
    "x.amax(axis)": "x.max(axis=axis)",
    "x.amin(axis)": "x.min(axis=axis)",
    "x.bmm(matrices)": "x @ matrices",
    "x.bool()": "x.to(rl.bool)",
    "x.byte()": "x.to(rl.int64).to(rl.uint8)  # NaN gives 0",
    "x.chunk(count, axis)": f"size = math.ceil(x.shape[axis] / count); {_CUTS}",
    "x.clamp(low, high)": "x.clip(low, high)",
    "x.clamp_(low, high)": "x[...] = x.clip(low, high)",
    "x.clamp_max(high)": "x.clip(max=high)",
    "x.clamp_min(low)": "x.clip(min=low)",
    "x.clone()": "x.copy()",
    "x.contiguous()": "x  # or x.copy(), to keep writes apart",
    "x.contiguous().view(shape)": "x.reshape(shape)",
    "x.copy_(y)": "x[...] = y",
    "x.cpu()": 'x.to("cpu")',
    "x.cuda()": 'x.to("cuda")',
    "x.cumprod(axis)": "x.cumulative_prod(axis)",
    "x.cumsum(axis)": "x.cumulative_sum(axis)",
    "x.data": "x.detach()",
    "x.data = y": "with rl.no_grad(): x[...] = y  # later writes to y spare x",
    "x.detach_()": "x = x.detach()",
    "x.diag()": "rl.diag(x)",
    "x.diagonal(k)": (
        "rl.linalg.diagonal(rl.moveaxis(x, (0, 1), (-2, -1)), offset=k)  # takes no writes"
    ),
    "x.dim()": "x.ndim",
    'x.div(y, rounding_mode="floor")': "x // y",
    "vector.dot(other_vector)": "vector @ other_vector",
    "x.equal(y)": "x.shape == y.shape and bool((x == y).all())",
    "x.erf()": "rl.special.erf(x)",
    "x.expand(lengths)": (
        "rl.broadcast_to(x, rl.broadcast_shapes(x.shape, [abs(n) for n in lengths]))"
    ),
    "x.expand_as(y)": "rl.broadcast_to(x, y.shape)",
    "x.fill_(value)": "x[...] = value",
    "x.gather(axis, index)": (
        "crop = [slice(n) for n in index.shape]; crop[axis] = slice(None); "
        "rl.take_along_axis(x[tuple(crop)], index, axis)"
    ),
    "x.grad_fn is None": "x.is_leaf",
    "x.index_add_(axis, places, source)": "x[...] = x.index_add(axis, places, source)",
    "x.index_select(axis, places)": "rl.take(x, places.reshape(-1), axis=axis)",
    "matrix.inverse()": "rl.linalg.inv(matrix)",
    "x.is_cuda": 'x.device == "cuda"',
    "x.is_floating_point()": 'rl.isdtype(x.dtype, "real floating")',
    "x.itemsize": "x.dtype.itemsize",
    "x.log_softmax(axis)": "nn.functional.log_softmax(x, axis)",
    "x.logsumexp(axis)": "rl.special.logsumexp(x, axis)",
    "x.masked_fill(mask, value)": "rl.where(mask, rl.full_like(x, value), x)",
    "x.masked_fill_(mask, value)": f"{_ON_MASK} = value",
    "x.masked_select(mask)": _ON_MASK,
    "x.mm(matrix)": "x @ matrix",
    "x.movedim(axis, other_axis)": "rl.moveaxis(x, axis, other_axis)",
    "weights.multinomial(1)": "rl.random.categorical(probs=weights)[..., None]",
    "vector.multinomial(count)": "rl.random.choice(len(vector), count, replace=False, p=vector)",
    "x.narrow(axis, start, length)": (
        "rl.dynamic_slice(x, start % x.shape[axis], length, axis=axis)"
    ),
    "x.neg()": "-x",
    "x.new_full(shape, value)": f"rl.full(shape, value, {_LIKE_X})",
    "x.new_ones(shape)": f"rl.ones(shape, {_LIKE_X})",
    "x.new_zeros(shape)": f"rl.zeros(shape, {_LIKE_X})",
    "x.nonzero()": "rl.argwhere(x)",
    "x.norm()": "rl.linalg.vector_norm(x)",
    "x.norm(p, axis)": "rl.linalg.vector_norm(x, ord=p, axis=axis)",
    "x.normal_(mean, std)": "nn.init.normal_(x, mean, std)",
    "x.numel()": "x.size",
    "x.permute(axes)": "rl.permute_dims(x, axes)",
    "x.ravel()": "x.flatten()",
    "x.repeat(repetitions)": "x.tile(repetitions)",
    "x.repeat_interleave(count, axis)": "rl.repeat(x, count, axis=axis)",
    "x.reshape_as(y)": "x.reshape(y.shape)",
    "x.scatter_(axis, index, values)": "x[...] = x.scatter(axis, index, values)",
    "x.scatter_add_(axis, index, values)": "x[...] = x.scatter_add(axis, index, values)",
    "x.sigmoid()": "nn.functional.sigmoid(x)",
    "x.softmax(axis)": "nn.functional.softmax(x, axis)",
    "x.split(size, axis)": _CUTS,
    "x.split(sizes, axis)": "rl.split(x, np.cumsum(sizes)[:-1], axis)",
    "x.t()": "x.T",
    "matrix.trace()": "rl.linalg.trace(matrix)",
    "x.transpose(axis, other_axis)": "x.swapaxes(axis, other_axis)",
    "x.type(dtype)": "x.to(dtype)",
    "x.type_as(y)": "x.to(y.device, y.dtype)",
    "x.unbind(axis)": "rl.unstack(x, axis=axis)",
    "x.unflatten(axis, factors)": "x.reshape(*x.shape[:axis], *factors, *x.shape[axis:][1:])",
    "x.uniform_(low, high)": "nn.init.uniform_(x, low, high)",
    "x.unique()": "rl.unique_values(x)",
    "x.unsqueeze(axis)": "rl.expand_dims(x, axis=axis)",
    "x.view_as(y)": "x.view(y.shape)",
    "x.where(mask, y)": "rl.where(mask, x, y)",
    "x.zero_()": "x[...] = 0",
}

# Where `torch.name(x, ...)` is not `x.name(...)`.
FUNCTIONS = {
    **{
        f"torch.{name}": f"rl.{dtype}"
        for name, dtype in (_FLOATS | _INTEGERS).items()
        if name != dtype
    },
    "torch.as_tensor(array)": "rl.asarray(array)  # a copy, which shares no writes",
    "torch.autograd.Variable(x, requires_grad=True)": "x.detach().requires_grad_()",
    "torch.cat([x, y], axis)": "rl.concat([x, y], axis=axis)",
    "torch.clamp(x, low, high)": "rl.clip(x, low, high)",
    "torch.concatenate([x, y], axis)": "rl.concat([x, y], axis=axis)",
    "torch.from_numpy(array)": "rl.asarray(array)  # a copy, which shares no writes",
    "torch.is_tensor(x)": "isinstance(x, rl.Tensor)",
    "torch.outer(vector, other_vector)": "rl.linalg.outer(vector, other_vector)",
    "torch.rand(shape)": "rl.random.uniform(size=shape)",
    "torch.rand_like(x)": f"rl.random.uniform(size=x.shape, {_LIKE_X})",
    "torch.randint(low, high, shape)": "rl.random.integers(low, high, size=shape)",
    "torch.randn(shape)": "rl.random.normal(size=shape)",
    "torch.randn_like(x)": f"rl.random.normal(size=x.shape, {_LIKE_X})",
    "torch.randperm(count)": "rl.random.permutation(count)",
}

# Names that exist here, but whose PyTorch call does not fit or means something else.
NAMESAKES = {
    **{f"torch.{name}(2, 3)": f"rl.{name}((2, 3))" for name in ("empty", "ones", "zeros")},
    **{
        f"x.{name}(axis)": (
            f"i = x.arg{name}(axis, keepdims=True); "
            "rl.take_along_axis(x, i, axis).squeeze(axis), i.squeeze(axis)"
        )
        for name in ("max", "min")
    },
    **{f"x.{name}(y)": f"rl.{name}imum(x, y)" for name in ("max", "min")},
    **{f"x.{name}(axis)": f"x.{name}(axis, correction=1)" for name in ("std", "var")},
    **{
        f"x.{nan}median(axis)[0]": (
            f'rl.{nan}quantile(x, 0.5, axis=axis, method="lower").to(x.dtype)'
            "  # the gradient may go to another of several ties"
        )
        for nan in ("", "nan")
    },
    "torch.equal(x, y)": METHODS["x.equal(y)"],
    "torch.flip(x, [axis])": "x.flip(axis)",
    "torch.gradient(vector)": "(rl.gradient(vector),)",
    "torch.meshgrid(vector, other_vector)": (
        'rl.meshgrid(vector, other_vector, indexing="ij")  # a copy, not for writes'
    ),
    "torch.nn.functional.pad(x, widths)": "nn.functional.pad(x, widths)",
    "torch.nonzero(x)": METHODS["x.nonzero()"],
    "torch.split(x, size, axis)": _CUTS,
    "torch.split(x, sizes, axis)": METHODS["x.split(sizes, axis)"],
    "torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)": (
        "rl.checkpoint(function)(x)"
    ),
    "torch.where(mask)": "rl.nonzero(mask)",
    "x.size()": "x.shape",
    "x.size(axis)": "x.shape[axis]",
    "x.sort(dim=axis, stable=True)": "x.sort(axis=axis), x.argsort(axis)",
    "x.squeeze(axis)": "x.squeeze(axis) if x.shape[axis] == 1 else x",
}

# Features that have a counterpart, but no one call that replaces them.
COUNTERPARTS = {
    "Generator": "rl.random.Generator(seed)",
    "autocast": "model.to(rl.bfloat16), or float32; there is no automatic mixed precision",
    "autograd.Function": "rl.custom_gradient",
    "autograd.detect_anomaly": "rl.detect_anomaly()",
    "autograd.functional": "rl.jacobian, rl.hessian, rl.vjp or rl.jvp",
    "autograd.gradcheck": "rl.testing.gradcheck",
    "autograd.set_detect_anomaly": "rl.detect_anomaly()",
    "cuda": '"cuda" in rl.devices() to ask for a GPU, and x.to("cuda") to move to it',
    "device": 'a string, such as "cpu"',
    "func": "rl.grad, rl.vmap, rl.jacobian and nn.functional_call",
    "inference_mode": "rl.no_grad()",
    "manual_seed": "rl.random.seed(seed)",
    "utils": "rl.data for torch.utils.data, and rl.checkpoint",
}
