"""`Tensor`: the operators and methods, each of which hands over to its chapter."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from rushlight.compat import spellings
from rushlight.compat.options import checked, require_flag
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.errors import AxisError, DTypeError, ShapeError
from rushlight.ir.modes import active_trace
from rushlight.lazy.evaluation import evaluate
from rushlight.tensors import late
from rushlight.tensors.handle import Handle
from rushlight.tensors.methods import arithmetic, in_place, method, operator, reflected
from rushlight.tensors.torch_methods import TorchMethods

if TYPE_CHECKING:
    from rushlight.array.arguments import AxisLike, ShapeLike


class Tensor(Handle, TorchMethods):
    """An n-dimensional array whose operations are recorded now and computed when needed.

    Make one with `rl.tensor`, `rl.asarray` or a creation function such as `rl.zeros`.
    """

    # Set only on the snapshot of an element, such as `x[0, 1]`.
    __slots__ = ("_is_element",)
    _is_element: bool
    # The operators of masked arrays and matrices defer to ours.
    __array_priority__ = 1000

    def __init__(self, *data: Any) -> None:
        """As in PyTorch, float32 from `data` or of those lengths."""
        self._cell, self._view = spellings.pytorch().FloatTensor(*data).copy()._cell, None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> spellings.Size:
        """The number of elements. `x.size()` is the shape, and `x.size(dim)` one length."""
        return spellings.size_of(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def T(self) -> Tensor:  # noqa: N802
        """The transpose of a matrix, as a view."""
        if self.ndim > 2:
            raise ShapeError(
                ".T is for matrices",
                got={"shape": self.shape},
                hint="Use .mT for the last two axes, or rl.permute_dims.",
            )
        return late.manipulation.permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The view with the last two axes exchanged."""
        return late.manipulation.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part. That of a complex tensor is read-only."""
        return late.elementwise.real(self) if self.dtype.is_complex else self

    @property
    def imag(self) -> Tensor:
        """The imaginary part, which is read-only."""
        return late.elementwise.imag(self)

    # Laziness and reading.

    @property
    def is_materialized(self) -> bool:
        """Whether reading it would compute nothing."""
        return late.laziness.is_materialized(self)

    def materialize(self) -> Self:
        """Compute it now, and return it."""
        if active_trace.get() is None:
            evaluate((self._cell.node,))
        return self

    def cache(self) -> Self:
        """Store it whenever a plan passes through it, and return it."""
        self._cell.node.is_cached = True
        return self

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        """The values as a read-only NumPy array. Later writes spare it, yet it is rarely a copy.

        It takes any device and a tracked tensor, so PyTorch's `force` changes nothing.
        """
        return late.laziness.snapshot(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return late.interop.item(self)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through it."""
        return self._cell.node.history is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        require_flag("Tensor", "requires_grad", flag)
        late.autograd.set_requires_grad(self, flag)

    @checked
    def requires_grad_(self, flag: bool = True) -> Self:
        """Turn gradient tracking on or off, and return the tensor."""
        late.autograd.set_requires_grad(self, flag)
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether it was not computed from a tensor that requires gradients."""
        return not self.requires_grad or (self._cell.is_variable and late.autograd.owns_grad(self))

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has sent here."""
        return late.autograd.get_grad(self)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        late.autograd.set_grad(self, value)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Add its gradient to the `.grad` of every leaf that it depends on.

        `gradient` weighs its elements and defaults to ones. History is kept until a leaf is
        overwritten, or until later calls have left too much of it, which `retain_graph` prevents.
        """
        late.autograd.backward(self, gradient, retain=bool(retain_graph), create_graph=create_graph)

    def detach(self) -> Tensor:
        """A tensor that shares these values, writes included, but not their history."""
        return Tensor._on(*self._detached_parts(self._view))

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad`, although this is no leaf."""
        late.autograd.retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> late.autograd.HookHandle:
        """Show `hook` each gradient of this tensor. What it returns replaces the gradient."""
        return late.autograd.register_hook(self, hook)

    # Operators.

    __add__ = arithmetic("add")
    __radd__ = arithmetic("add", is_reflected=True)
    __iadd__ = in_place(lambda: late.elementwise.add)
    __sub__ = arithmetic("subtract")
    __rsub__ = arithmetic("subtract", is_reflected=True)
    __isub__ = in_place(lambda: late.elementwise.subtract)
    __mul__ = arithmetic("multiply")
    __rmul__ = arithmetic("multiply", is_reflected=True)
    __imul__ = in_place(lambda: late.elementwise.multiply)
    __truediv__ = arithmetic("divide")
    __rtruediv__ = arithmetic("divide", is_reflected=True)
    __itruediv__ = in_place(lambda: late.elementwise.divide)
    __floordiv__ = operator(lambda: late.elementwise.floor_divide)
    __rfloordiv__ = reflected(lambda: late.elementwise.floor_divide)
    __ifloordiv__ = in_place(lambda: late.elementwise.floor_divide)
    __mod__ = operator(lambda: late.elementwise.remainder)
    __rmod__ = reflected(lambda: late.elementwise.remainder)
    __imod__ = in_place(lambda: late.elementwise.remainder)
    __pow__ = operator(lambda: late.elementwise.pow)
    __rpow__ = reflected(lambda: late.elementwise.pow)
    __ipow__ = in_place(lambda: late.elementwise.pow)
    __and__ = operator(lambda: late.elementwise.bitwise_and)
    __rand__ = reflected(lambda: late.elementwise.bitwise_and)
    __iand__ = in_place(lambda: late.elementwise.bitwise_and)
    __or__ = operator(lambda: late.elementwise.bitwise_or)
    __ror__ = reflected(lambda: late.elementwise.bitwise_or)
    __ior__ = in_place(lambda: late.elementwise.bitwise_or)
    __xor__ = operator(lambda: late.elementwise.bitwise_xor)
    __rxor__ = reflected(lambda: late.elementwise.bitwise_xor)
    __ixor__ = in_place(lambda: late.elementwise.bitwise_xor)
    __lshift__ = operator(lambda: late.elementwise.bitwise_left_shift)
    __rlshift__ = reflected(lambda: late.elementwise.bitwise_left_shift)
    __ilshift__ = in_place(lambda: late.elementwise.bitwise_left_shift)
    __rshift__ = operator(lambda: late.elementwise.bitwise_right_shift)
    __rrshift__ = reflected(lambda: late.elementwise.bitwise_right_shift)
    __irshift__ = in_place(lambda: late.elementwise.bitwise_right_shift)
    __matmul__ = operator(lambda: late.products.matmul)
    __rmatmul__ = reflected(lambda: late.products.matmul)
    __imatmul__ = in_place(lambda: late.products.matmul)
    __eq__ = operator(lambda: late.elementwise.equal)  # type: ignore[assignment]
    __ne__ = operator(lambda: late.elementwise.not_equal)  # type: ignore[assignment]
    __lt__ = operator(lambda: late.elementwise.less)
    __le__ = operator(lambda: late.elementwise.less_equal)
    __gt__ = operator(lambda: late.elementwise.greater)
    __ge__ = operator(lambda: late.elementwise.greater_equal)
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return late.elementwise.negative(self)

    def __pos__(self) -> Tensor:
        return late.elementwise.positive(self)

    def __abs__(self) -> Tensor:
        return late.elementwise.abs(self)

    def __invert__(self) -> Tensor:
        return late.elementwise.bitwise_invert(self)

    def __getitem__(self, key: Any, /) -> Tensor:
        return late.subscripts.get_item(self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        late.subscripts.set_item(self, key, value)

    def __divmod__(self, other: Any, /) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any, /) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __delitem__(self, key: object, /) -> None:
        raise ValueError("a tensor's elements cannot be deleted. Index those that should stay.")

    # Functions that are also methods. Each means what PyTorch's does, or raises.

    astype = method(lambda: late.datatypes.astype)
    abs = method(lambda: late.elementwise.abs)
    ceil = method(lambda: late.elementwise.ceil)
    clip = method(lambda: late.elementwise.clip)
    conj = method(lambda: late.elementwise.conj)
    cos = method(lambda: late.elementwise.cos)
    exp = method(lambda: late.elementwise.exp)
    expm1 = method(lambda: late.elementwise.expm1)
    floor = method(lambda: late.elementwise.floor)
    isfinite = method(lambda: late.elementwise.isfinite)
    isinf = method(lambda: late.elementwise.isinf)
    isnan = method(lambda: late.elementwise.isnan)
    log = method(lambda: late.elementwise.log)
    log1p = method(lambda: late.elementwise.log1p)
    pow = method(lambda: late.elementwise.pow)
    reciprocal = method(lambda: late.elementwise.reciprocal)
    relu = method(lambda: late.elementwise.relu)
    round = method(lambda: late.elementwise.round)
    rsqrt = method(lambda: late.elementwise.rsqrt)
    sign = method(lambda: late.elementwise.sign)
    sin = method(lambda: late.elementwise.sin)
    sqrt = method(lambda: late.elementwise.sqrt)
    square = method(lambda: late.elementwise.square)
    tanh = method(lambda: late.elementwise.tanh)
    tril = method(lambda: late.creation.tril)
    triu = method(lambda: late.creation.triu)
    flatten = method(lambda: late.manipulation.flatten)
    roll = method(lambda: late.manipulation.roll)
    swapaxes = method(lambda: late.manipulation.swapaxes)
    tile = method(lambda: late.repetition.tile)
    index_add = method(lambda: late.indexing.index_add)
    scatter = method(lambda: late.indexing.scatter)
    scatter_add = method(lambda: late.indexing.scatter_add)
    take = method(lambda: late.indexing.take)
    matmul = method(lambda: late.products.matmul)
    argmax = method(lambda: late.searching.argmax)
    argmin = method(lambda: late.searching.argmin)
    argsort = method(lambda: late.sorting.argsort)
    quantile = method(lambda: late.sorting.quantile)
    topk = method(lambda: late.sorting.topk)
    all = method(lambda: late.statistics.all)
    any = method(lambda: late.statistics.any)
    cumulative_prod = method(lambda: late.statistics.cumulative_prod)
    cumulative_sum = method(lambda: late.statistics.cumulative_sum)
    max = method(lambda: late.statistics.max)
    mean = method(lambda: late.statistics.mean)
    min = method(lambda: late.statistics.min)
    prod = method(lambda: late.statistics.prod)
    sum = method(lambda: late.statistics.sum)

    @spelled
    def var(self, axis: AxisLike = None, *, correction: float, keepdims: bool = False) -> Tensor:
        """`rl.var`. NumPy's `correction` is 0 and PyTorch's is 1, so it must be given."""
        return late.statistics.var(self, axis, correction=correction, keepdims=keepdims)

    @spelled
    def std(self, axis: AxisLike = None, *, correction: float, keepdims: bool = False) -> Tensor:
        """`rl.std`. NumPy's `correction` is 0 and PyTorch's is 1, so it must be given."""
        return late.statistics.std(self, axis, correction=correction, keepdims=keepdims)

    @spelled
    def median(self, *, axis: AxisLike, keepdims: bool = False) -> Tensor:
        """`rl.median`. PyTorch's differs, so `axis` must be given, if only as `None`."""
        return late.sorting.median(self, axis=axis, keepdims=keepdims)

    @spelled
    def sort(self, *, axis: int | None, descending: bool = False, stable: bool = True) -> Tensor:
        """`rl.sort`: a sorted copy, without PyTorch's indices, so `axis` must be given."""
        return late.sorting.sort(self, axis=axis, descending=descending, stable=stable)

    @spelled
    def squeeze(self, axis: AxisLike = None) -> Tensor:
        """`rl.squeeze`, but as in PyTorch an axis that is longer than 1 stays."""
        try:
            return late.manipulation.squeeze(self, axis)
        except (ShapeError, AxisError) as error:
            raise spellings.MisfitError from error

    @spelled
    def flip(self, axis: ShapeLike) -> Tensor:
        """A copy with `axis` reversed. `rl.flip` gives a view."""
        return late.manipulation.flip(self, axis).copy()

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in a shape given as a tuple or as integers; a view where possible."""
        return late.manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)

    def view(self, *shape: Any) -> Tensor:
        """`reshape` that raises instead of copying. Given a dtype, the same bits, read-only."""
        if len(shape) == 1 and isinstance(shape[0], DType):
            return late.manipulation.reinterpreted(self, shape[0])
        return late.manipulation.reshape(self, shape[0] if len(shape) == 1 else shape, copy=False)

    def iter_dim(self, axis: int) -> late.manipulation.AxisIterator:
        """Views of each position along `axis`, which stays with length 1, from either end."""
        return late.manipulation.AxisIterator(self, axis)

    def copy(self) -> Tensor:
        """A tensor with the same values and history that shares no writes with this one."""
        return Tensor._of(self._node)

    def to(
        self,
        device: str | DType | Tensor | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Tensor:
        """This tensor on a device, as a dtype, or like another. It is itself if nothing changes."""
        if copy or non_blocking:
            require_flag("to", "copy", copy)
            require_flag("to", "non_blocking", non_blocking)
        if isinstance(device, DType) and dtype is None:
            device, dtype = None, device
        elif isinstance(device, Tensor) and dtype is None:
            dtype, device = device.dtype, device.device
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        return late.datatypes.astype(self, dtype, copy=copy, device=device)  # type: ignore[arg-type]

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The array standard's way to move a tensor."""
        if stream is not None:
            raise ValueError(f"to_device takes no stream; got {stream!r}")
        return self.to(device)

    # Python's protocols, and those of other libraries.

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a tensor with no axes has no length and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(late.elementwise.equal(self, value).any())

    def __bool__(self) -> bool:
        return bool(late.interop.item(self, "bool"))

    def __int__(self) -> int:
        return int(late.interop.item(self, "int"))

    def __float__(self) -> float:
        return float(late.interop.item(self, "float"))

    def __complex__(self) -> complex:
        return complex(late.interop.item(self, "complex"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(late.interop.item(self, "round"), ndigits)

    def __index__(self) -> int:
        return late.interop.index(self)

    def __repr__(self) -> str:
        return late.printing.represent(self)

    def __format__(self, spec: str) -> str:
        return late.printing.formatted(self, spec)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in spellings.METHODS]

    def __reduce__(self) -> tuple[Any, ...]:
        return late.interop.reduce_for_pickle(self)

    def __setstate__(self, state: Any) -> None:
        late.interop.restore(self, state)

    def __copy__(self) -> Tensor:
        return late.interop.duplicate(self, dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return late.interop.duplicate(self, lambda state: deepcopy(state, memo))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return late.interop.to_array(self, dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return late.interop.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return late.interop.call_numpy(function, args, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *(known := late.inspection.API_VERSIONS)):
            raise ValueError(f"api_version {api_version!r} is not in {known}")
        return sys.modules["rushlight"]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule with a copy of the values; with `copy=False`, with a read-only snapshot."""
        return late.dlpack.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return late.dlpack.device_of(self)
