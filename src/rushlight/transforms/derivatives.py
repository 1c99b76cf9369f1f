"""Derivatives of functions. None of them touches a tensor's `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any

from rushlight.compat.options import checked
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.movement import narrow, permute, reshape
from rushlight.ir.ops.sources import constant, iota
from rushlight.ir.passes.batching import batch_function
from rushlight.ir.tracer import Trace
from rushlight.transforms.linearization import Linearization, as_tree
from rushlight.transforms.modules import require_callable
from rushlight.transforms.trees import nodes_like, unflatten

Function = Callable[..., Any]
Argnums = int | Sequence[int]


@checked
def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of the scalar `function` for its arguments `argnums`.

    Arguments may nest lists, tuples and dicts, and gradients are nested alike. With `has_aux`,
    `function` returns `(scalar, aux)` and the result is `(gradient, aux)`.

    >>> rl.grad(rl.grad(lambda x: x**3))(2.0).item()
    12.0
    """

    @wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        run = _linearized("grad", function, argnums, has_aux, args, kwargs)
        found = _gradient("grad", run, argnums)
        return (found, run.aux) if has_aux else found

    return gradient


@checked
def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""

    @wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        run = _linearized("value_and_grad", function, argnums, has_aux, args, kwargs)
        found = _gradient("value_and_grad", run, argnums)
        return ((run.value(), run.aux) if has_aux else run.value()), found

    return both


@checked
def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(output, pullback)`, and with `has_aux` also `aux`.

    `pullback(v)` gives `v @ J` as a tuple with an entry for each primal, for `v` like the output.

    >>> y, pullback = rl.vjp(lambda x: x * x, rl.tensor([1.0, 3.0]))
    >>> pullback(rl.tensor([1.0, 10.0]))[0].tolist()
    [2.0, 60.0]
    """
    run = Linearization("vjp", function, primals, has_aux)

    def pullback(cotangents: Any) -> Any:
        seeds = nodes_like("cotangents", run.output_structure, cotangents, run.outputs)
        return as_tree(run.input_structure, run.pull(seeds))

    return (run.value(), pullback, run.aux) if has_aux else (run.value(), pullback)


@checked
def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(output, J @ tangents)`, and with `has_aux` also `aux`: a derivative in one direction.

    >>> rl.jvp(lambda x: x * x, (rl.tensor([1.0, 3.0]),), (rl.tensor([1.0, 10.0]),))[1].tolist()
    [2.0, 60.0]
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise DTypeError(
            "jvp takes its primals and tangents as tuples, with an entry for each argument",
            hint="For one argument, write jvp(f, (x,), (v,)).",
        )
    run = Linearization("jvp", function, tuple(primals), has_aux)
    directions = nodes_like("tangents", run.input_structure, tangents, run.inputs)
    pushed = as_tree(run.output_structure, run.push(directions))
    return (run.value(), pushed, run.aux) if has_aux else (run.value(), pushed)


@checked
def jacobian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives every derivative of `function`, in shape `(*output, *input)`.

    The result is nested like the output, and within each of its leaves like the input. It is one
    batched pass: forward if the input is smaller than the output, and otherwise in reverse.

    >>> rl.jacobian(lambda x: x * x.sum())(rl.tensor([1.0, 2.0])).tolist()
    [[4.0, 1.0], [2.0, 5.0]]
    """

    @wraps(function, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        run = _linearized("jacobian", function, argnums, has_aux, args, kwargs)
        if any(x.dtype.is_complex for x in (*run.inputs, *run.outputs)):
            raise DTypeError(
                "jacobian needs a real function of real inputs", hint="Use vjp or jvp."
            )
        rows = [_per_argument(as_tree(run.input_structure, row), argnums) for row in _blocks(run)]
        found = unflatten(run.output_structure, rows)
        return (found, run.aux) if has_aux else found

    return derivatives


@checked
def hessian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the second derivatives, in shape `(*output, *input, *input)`.

    >>> rl.hessian(lambda x: x[0] ** 2 * x[1])(rl.tensor([3.0, 5.0])).tolist()
    [[10.0, 6.0], [6.0, 0.0]]
    """
    return jacobian(jacobian(function, argnums, has_aux), argnums, has_aux)


def _linearized(
    operation: str,
    function: Function,
    argnums: Argnums,
    has_aux: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Linearization:
    require_callable(operation, function)
    chosen = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(hasattr(position, "__index__") for position in chosen):
        raise DTypeError(f"{operation} needs integers as argnums, not {argnums!r}")
    if any(not -len(args) <= position < len(args) for position in chosen):
        raise DTypeError(
            f"{operation} was asked for argnums {argnums}, "
            f"but the call has {len(args)} positional arguments"
        )
    chosen = [position % len(args) for position in chosen]
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"{operation} was given an argument twice in argnums {argnums}")

    def of_chosen(*primals: Any) -> Any:
        replaced = dict(zip(chosen, primals, strict=True))
        return function(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)

    return Linearization(operation, of_chosen, tuple([args[i] for i in chosen]), has_aux)


def _per_argument(found: tuple[Any, ...], argnums: Argnums) -> Any:
    return found if isinstance(argnums, Sequence) else found[0]


def _gradient(operation: str, run: Linearization, argnums: Argnums) -> Any:
    if run.output_structure is not None:
        raise DTypeError(
            f"{operation} needs a function that returns one scalar, "
            f"not a {run.output_structure[0].__name__}",
            hint="To return more, give (scalar, aux) and pass has_aux=True.",
        )
    if not run.returned_tensors:
        raise DTypeError(
            f"{operation} needs a function that returns a tensor, since a number has no history",
            hint="Leave out .item() or float(), and wrap a true constant in rl.tensor.",
        )
    (y,) = run.outputs
    if y.shape:
        raise ShapeError(
            f"{operation} needs a function that returns a scalar",
            got={"shape": y.shape},
            hint="Sum it, or use jacobian or vjp.",
        )
    if not y.dtype.is_float:
        raise DTypeError(f"{operation} needs a function that returns a real float, not {y.dtype}")
    found = as_tree(run.input_structure, run.pull([constant(1, y.dtype, y.device)]))
    return _per_argument(found, argnums)


def _blocks(run: Linearization) -> list[list[Node]]:
    """The derivative of each output for each input."""
    inputs, outputs = run.inputs, run.outputs
    if not (inputs and outputs):
        return [[] for _ in outputs]
    is_forward = sum(x.size for x in inputs) < sum(y.size for y in outputs)
    probed = inputs if is_forward else outputs
    starts = list(accumulate((x.size for x in probed), initial=0))
    basis = [_basis(x, start, starts[-1]) for x, start in zip(probed, starts, strict=False)]
    with Trace("jacobian").running():
        product = run.push if is_forward else run.pull
        found = batch_function(lambda *vectors: product(vectors), *basis)

    def block(i: int, j: int) -> Node:
        y, x = outputs[i], inputs[j]
        if is_forward:
            part = permute(narrow(found[i], 0, starts[j], x.size), (*range(1, y.ndim + 1), 0))
        else:
            part = narrow(found[j], 0, starts[i], y.size)
        return pw.cast(reshape(part, (*y.shape, *x.shape)), x.dtype)

    return [[block(i, j) for j in range(len(inputs))] for i in range(len(outputs))]


def _basis(x: Node, start: int, total: int) -> Node:
    """The part of the identity matrix of size `total` that belongs to `x`, which is at `start`."""
    rows = reshape(iota(total, x.device), (total, 1))
    ones = pw.equal(rows, iota(x.size, x.device) + start)
    return reshape(pw.cast(ones, x.dtype), (total, *x.shape))
