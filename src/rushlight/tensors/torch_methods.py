"""The methods and attributes that `Tensor` has from PyTorch. `array/pytorch` defines them."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rushlight.compat import spellings
from rushlight.tensors.methods import writing


class _Deferred:
    """A method whose module is imported on first use. The function then takes its place."""

    def __init__(
        self, module: str, name: str, adapt: Callable[[Any, str], Any] | None = None
    ) -> None:
        self.module, self.name, self._adapt = module, name, adapt

    def __set_name__(self, owner: type, name: str) -> None:
        self._place = owner, name

    def __get__(self, instance: object, owner: type) -> Any:
        function = getattr(import_module(self.module), self.name)
        function = self._adapt(function, self._place[1]) if self._adapt else function
        setattr(*self._place, function)
        return function.__get__(instance, owner)

    def __call__(self, *args: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*args)


class _Module:
    """Stands for a module of `array`, which cannot be imported before `Tensor` exists."""

    def __init__(self, path: str) -> None:
        self._path = f"rushlight.array.{path}"

    def __getattr__(self, name: str) -> _Deferred:
        return _Deferred(self._path, name)


if TYPE_CHECKING:
    from typing import TypeVar

    from rushlight.array import api as _api
    from rushlight.array import linalg as _linalg
    from rushlight.array.arithmetic import special as _special
    from rushlight.array.pytorch import algebra as _algebra
    from rushlight.array.pytorch import creation as _creation
    from rushlight.array.pytorch import draws as _draws
    from rushlight.array.pytorch import elementwise as _elementwise
    from rushlight.array.pytorch import indexing as _indexing
    from rushlight.array.pytorch import joining as _joining
    from rushlight.array.pytorch import properties as _properties
    from rushlight.array.pytorch import reductions as _reductions
    from rushlight.array.pytorch import views as _views
    from rushlight.array.pytorch import writes as _writes

    Function = TypeVar("Function")

    def _writing(function: Function) -> Function: ...

else:
    _api = _Module("api")
    _linalg = _Module("linalg")
    _special = _Module("arithmetic.special")
    _algebra = _Module("pytorch.algebra")
    _creation = _Module("pytorch.creation")
    _draws = _Module("pytorch.draws")
    _elementwise = _Module("pytorch.elementwise")
    _indexing = _Module("pytorch.indexing")
    _joining = _Module("pytorch.joining")
    _properties = _Module("pytorch.properties")
    _reductions = _Module("pytorch.reductions")
    _views = _Module("pytorch.views")
    _writes = _Module("pytorch.writes")

    def _writing(function):
        return _Deferred(function.module, function.name, writing)


class TorchMethods:
    """A base of `Tensor`. Each of these has PyTorch's meaning, or raises."""

    __slots__ = ()
    # Those that do not exist name their replacements.
    vars().update({name: spellings.MissingMethod(name) for name in spellings.METHODS})

    data = property(_writes.get_data, _writes.set_data, doc="`x.detach()`, which can be assigned.")
    mH = property(_views.adjoint, doc="The conjugate of `x.mT`.")  # noqa: N815
    itemsize = property(_properties.element_size, doc="The bytes of one element.")
    is_cuda = property(lambda x: x.device == "cuda", doc="Whether it is on an NVIDIA GPU.")
    is_sparse = False  # Only a table's `.grad` can be.
    is_cpu = property(lambda x: x.device == "cpu", doc="Whether it is on the CPU.")

    # Properties and conversions.

    dim = _properties.dim
    numel = _properties.numel
    element_size = _properties.element_size
    is_floating_point = _properties.is_floating_point
    is_complex = _properties.is_complex
    type_as = _properties.type_as
    cpu = _properties.cpu
    cuda = _properties.cuda
    ndimension = _properties.dim
    nelement = _properties.numel
    type = _properties.to_type
    bfloat16 = _properties.to_bfloat16
    half = _properties.to_half
    float = _properties.to_float
    double = _properties.to_double
    cfloat = _properties.to_cfloat
    cdouble = _properties.to_cdouble
    bool = _properties.to_bool
    byte = _properties.to_byte
    char = _properties.to_char
    short = _properties.to_short
    int = _properties.to_int
    long = _properties.to_long
    new_zeros = _creation.new_zeros
    new_ones = _creation.new_ones
    new_empty = _creation.new_empty
    new_full = _creation.new_full
    new_tensor = _creation.new_tensor

    # Views and copies.

    clone = _views.clone
    contiguous = _views.contiguous
    is_contiguous = _views.is_contiguous
    unsqueeze = _views.unsqueeze
    permute = _views.permute
    transpose = _views.transpose
    swapdims = _views.swapdims
    t = _views.t
    adjoint = _views.adjoint
    movedim = _views.movedim
    moveaxis = _views.movedim
    expand = _views.expand
    expand_as = _views.expand_as
    view_as = _views.view_as
    reshape_as = _views.reshape_as
    ravel = _views.ravel
    unflatten = _views.unflatten
    narrow = _views.narrow
    select = _views.select
    unfold = _views.unfold
    diagonal = _views.diagonal
    unbind = _views.unbind
    split = _views.split
    chunk = _views.chunk
    tensor_split = _views.tensor_split
    repeat = _joining.repeat
    repeat_interleave = _joining.repeat_interleave
    fliplr = _joining.fliplr
    flipud = _joining.flipud
    rot90 = _joining.rot90
    diag_embed = _joining.diag_embed
    broadcast_to = _api.broadcast_to
    diag = _api.diag

    # Indices and masks.

    gather = _indexing.gather
    take_along_dim = _indexing.take_along_dim
    index_select = _indexing.index_select
    index_fill = _indexing.index_fill
    index_copy = _indexing.index_copy
    index_reduce = _indexing.index_reduce
    index_put = _indexing.index_put
    masked_fill = _indexing.masked_fill
    masked_select = _indexing.masked_select
    masked_scatter = _indexing.masked_scatter
    where = _indexing.where
    nonzero = _indexing.nonzero
    unique = _indexing.unique
    unique_consecutive = _indexing.unique_consecutive
    scatter_reduce = _api.scatter_reduce
    argwhere = _api.argwhere
    bincount = _api.bincount

    # Each element.

    add = _elementwise.add
    sub = _elementwise.sub
    subtract = _elementwise.sub
    mul = _api.multiply
    multiply = _api.multiply
    div = _elementwise.div
    divide = _elementwise.div
    true_divide = _api.divide
    neg = _api.negative
    negative = _api.negative
    absolute = _api.abs
    fmod = _elementwise.fmod
    addcmul = _elementwise.addcmul
    addcdiv = _elementwise.addcdiv
    lerp = _elementwise.lerp
    clamp = _elementwise.clamp
    clamp_min = _elementwise.clamp_min
    clamp_max = _elementwise.clamp_max
    fmax = _elementwise.fmax
    fmin = _elementwise.fmin
    frac = _elementwise.frac
    sgn = _elementwise.sgn
    heaviside = _elementwise.heaviside
    eq = _api.equal
    ne = _api.not_equal
    lt = _api.less
    le = _api.less_equal
    gt = _api.greater
    ge = _api.greater_equal
    bitwise_not = _api.bitwise_invert
    isposinf = _elementwise.isposinf
    isneginf = _elementwise.isneginf
    exp2 = _elementwise.exp2
    deg2rad = _elementwise.deg2rad
    rad2deg = _elementwise.rad2deg
    sinc = _elementwise.sinc
    logit = _elementwise.logit
    sigmoid = _special.expit
    erf = _special.erf
    erfc = _special.erfc
    erfinv = _special.erfinv
    lgamma = _special.gammaln
    digamma = _special.digamma
    i0 = _special.i0
    xlogy = _special.xlogy
    angle = _elementwise.angle
    arccos = _api.acos
    arcsin = _api.asin
    arctan = _api.atan
    acos = _api.acos
    acosh = _api.acosh
    asin = _api.asin
    asinh = _api.asinh
    atan = _api.atan
    atan2 = _api.atan2
    atanh = _api.atanh
    cosh = _api.cosh
    sinh = _api.sinh
    tan = _api.tan
    log2 = _api.log2
    log10 = _api.log10
    trunc = _api.trunc
    floor_divide = _api.floor_divide
    remainder = _api.remainder
    maximum = _api.maximum
    minimum = _api.minimum
    copysign = _api.copysign
    hypot = _api.hypot
    logaddexp = _api.logaddexp
    signbit = _api.signbit
    nan_to_num = _api.nan_to_num
    isclose = _api.isclose
    allclose = _api.allclose
    logical_and = _api.logical_and
    logical_or = _api.logical_or
    logical_xor = _api.logical_xor
    logical_not = _api.logical_not
    bitwise_and = _api.bitwise_and
    bitwise_or = _api.bitwise_or
    bitwise_xor = _api.bitwise_xor

    # Along axes.

    amax = _reductions.amax
    amin = _reductions.amin
    aminmax = _reductions.aminmax
    kthvalue = _reductions.kthvalue
    cumsum = _reductions.cumsum
    cumprod = _reductions.cumprod
    cummax = _reductions.cummax
    cummin = _reductions.cummin
    logcumsumexp = _reductions.logcumsumexp
    logsumexp = _reductions.logsumexp
    softmax = _reductions.softmax
    log_softmax = _reductions.log_softmax
    count_nonzero = _api.count_nonzero
    nansum = _api.nansum
    nanmean = _api.nanmean
    nanquantile = _api.nanquantile
    diff = _api.diff

    # Products and matrices.

    mm = _algebra.mm
    bmm = _algebra.bmm
    mv = _algebra.mv
    dot = _algebra.dot
    vdot = _algebra.vdot
    inner = _algebra.inner
    outer = _linalg.outer
    addmm = _algebra.addmm
    addmv = _algebra.addmv
    baddbmm = _algebra.baddbmm
    cross = _algebra.cross
    trace = _algebra.trace
    det = _linalg.det
    logdet = _algebra.logdet
    slogdet = _linalg.slogdet
    inverse = _linalg.inv
    pinverse = _algebra.pinverse
    matrix_exp = _linalg.expm
    matrix_power = _linalg.matrix_power
    cholesky_solve = _algebra.cholesky_solve
    norm = _algebra.norm
    dist = _algebra.dist
    kron = _api.kron

    # Draws.

    bernoulli = _draws.bernoulli
    multinomial = _draws.multinomial

    # Writes in place, each of which gives the tensor itself.

    copy_ = _writes.copy_
    fill_ = _writes.fill_
    zero_ = _writes.zero_
    fill_diagonal_ = _writes.fill_diagonal_
    detach_ = _writes.detach_
    add_ = _writing(_elementwise.add)
    sub_ = _writing(_elementwise.sub)
    mul_ = _writing(_api.multiply)
    div_ = _writing(_elementwise.div)
    neg_ = _writing(_api.negative)
    fmod_ = _writing(_elementwise.fmod)
    addcmul_ = _writing(_elementwise.addcmul)
    addcdiv_ = _writing(_elementwise.addcdiv)
    lerp_ = _writing(_elementwise.lerp)
    clamp_ = _writing(_elementwise.clamp)
    clamp_min_ = _writing(_elementwise.clamp_min)
    clamp_max_ = _writing(_elementwise.clamp_max)
    frac_ = _writing(_elementwise.frac)
    sigmoid_ = _writing(_special.expit)
    logit_ = _writing(_elementwise.logit)
    erf_ = _writing(_special.erf)
    erfinv_ = _writing(_special.erfinv)
    eq_ = _writing(_api.equal)
    ne_ = _writing(_api.not_equal)
    lt_ = _writing(_api.less)
    le_ = _writing(_api.less_equal)
    gt_ = _writing(_api.greater)
    ge_ = _writing(_api.greater_equal)
    bitwise_not_ = _writing(_api.bitwise_invert)
    abs_ = _writing(_api.abs)
    ceil_ = _writing(_api.ceil)
    clip_ = _writing(_api.clip)
    cos_ = _writing(_api.cos)
    exp_ = _writing(_api.exp)
    expm1_ = _writing(_api.expm1)
    floor_ = _writing(_api.floor)
    floor_divide_ = _writing(_api.floor_divide)
    log_ = _writing(_api.log)
    log1p_ = _writing(_api.log1p)
    log2_ = _writing(_api.log2)
    log10_ = _writing(_api.log10)
    nan_to_num_ = _writing(_api.nan_to_num)
    pow_ = _writing(_api.pow)
    reciprocal_ = _writing(_api.reciprocal)
    relu_ = _writing(_api.relu)
    remainder_ = _writing(_api.remainder)
    round_ = _writing(_api.round)
    rsqrt_ = _writing(_api.rsqrt)
    sin_ = _writing(_api.sin)
    sqrt_ = _writing(_api.sqrt)
    square_ = _writing(_api.square)
    tan_ = _writing(_api.tan)
    tanh_ = _writing(_api.tanh)
    trunc_ = _writing(_api.trunc)
    tril_ = _writing(_api.tril)
    triu_ = _writing(_api.triu)
    logical_and_ = _writing(_api.logical_and)
    logical_or_ = _writing(_api.logical_or)
    logical_xor_ = _writing(_api.logical_xor)
    logical_not_ = _writing(_api.logical_not)
    bitwise_and_ = _writing(_api.bitwise_and)
    bitwise_or_ = _writing(_api.bitwise_or)
    bitwise_xor_ = _writing(_api.bitwise_xor)
    scatter_ = _writing(_api.scatter)
    scatter_add_ = _writing(_api.scatter_add)
    scatter_reduce_ = _writing(_api.scatter_reduce)
    index_add_ = _writing(_api.index_add)
    sign_ = _writing(_elementwise.sgn)
    index_fill_ = _writing(_indexing.index_fill)
    index_copy_ = _writing(_indexing.index_copy)
    index_reduce_ = _writing(_indexing.index_reduce)
    index_put_ = _writing(_indexing.index_put)
    masked_fill_ = _writing(_indexing.masked_fill)
    masked_scatter_ = _writing(_indexing.masked_scatter)
    cumsum_ = _writing(_reductions.cumsum)
    cumprod_ = _writing(_reductions.cumprod)
    addmm_ = _writing(_algebra.addmm)
    baddbmm_ = _writing(_algebra.baddbmm)
    uniform_ = _writing(_draws.uniform)
    normal_ = _writing(_draws.gaussian)
    bernoulli_ = _writing(_draws.coins)
    exponential_ = _writing(_draws.exponential)
