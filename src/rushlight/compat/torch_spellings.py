"""PyTorch's calls that do not work here as they stand, and what to write instead.

In `METHODS`, `FUNCTIONS` and `NAMESAKES`, each key and each value is code. The parity tests run
both, and compare values, dtypes, gradients and writes. A comment in a value tells the user what
difference remains.
"""

# Methods that do not exist.
METHODS = {
    "x.equal(y)": "x.shape == y.shape and bool((x == y).all())",
    "x.grad_fn is None": "x.is_leaf",
    "matrix.H": "matrix.mH",
    "x.msort()": "x.sort(dim=0).values",
    "x.nanmedian(axis)[0]": "rl.nanmedian(x, dim=axis)[0]  # ties may give another index",
    "x.pin_memory()": "x.copy()",
}

# Functions that do not exist, where `torch.name(x, ...)` is not `x.name(...)`.
FUNCTIONS = {
    "torch.autograd.Variable(x, requires_grad=True)": "x.detach().requires_grad_()",
    "torch.from_numpy(array)": "rl.tensor(array)  # a copy, which shares no writes",
    "torch.special.log_softmax(x, axis)": "x.log_softmax(axis)",
    "torch.special.softmax(x, axis)": "x.softmax(axis)",
    "torch.tril_indices(size, count, k)": "rl.argwhere(rl.ones(size, count).tril(k)).T",
    "torch.triu_indices(size, count, k)": "rl.argwhere(rl.ones(size, count).triu(k)).T",
}

# Calls that NumPy takes too, with another meaning. Those of methods raise.
NAMESAKES = {
    **{f"x.{name}(axis)": f"x.{name}(dim=axis)" for name in ("max", "min", "sort", "std", "var")},
    **{f"x.{name}()": f"x.{name}(correction=1)" for name in ("std", "var")},
    "x.median()": "x.flatten().median(dim=0).values  # ties may share the gradient differently",
    "x.median(axis)[0]": "x.median(dim=axis)[0]  # ties may give another index",
    "x.nonzero()": "x.nonzero(as_tuple=False)",
    "x.repeat(repetitions)": "x.tile(repetitions)",
    "x.sort()": "x.sort(dim=-1)",
    "x.split(size)": "x.split(size, dim=0)",
    "x.split(sizes, axis)": "x.split(sizes, dim=axis)",
    "matrix.transpose(0, 1)": "matrix.T",
    "torch.equal(x, y)": METHODS["x.equal(y)"],
    "torch.flip(x, [axis])": "rl.flip(x, dims=[axis])",
    "torch.gradient(vector)": "(rl.gradient(vector),)",
    "torch.linalg.lu_factor(matrix).pivots": "rl.linalg.lu_factor(matrix).pivots + 1",
    "torch.meshgrid(vector, other_vector)": (
        'rl.meshgrid(vector, other_vector, indexing="ij")  # a copy, not for writes'
    ),
    "torch.sign(x)": "rl.sgn(x)",
    "torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)": (
        "rl.checkpoint(function)(x)"
    ),
}

# Features that have a counterpart, but no one call that replaces them.
COUNTERPARTS = {
    "autograd.Function": "rl.custom_gradient",
    "autograd.detect_anomaly": "rl.detect_anomaly()",
    "autograd.functional": "rl.jacobian, rl.hessian, rl.vjp or rl.jvp",
    "autograd.gradcheck": "rl.testing.gradcheck",
    "autograd.set_detect_anomaly": "rl.detect_anomaly()",
    "cuda.manual_seed": "rl.manual_seed, which seeds every device",
    "cuda.manual_seed_all": "rl.manual_seed, which seeds every device",
    "cuda.synchronize": "rl.materialize(*tensors), and then read one",
    "func": "rl.grad, rl.vmap, rl.jacobian and nn.functional_call",
    "amp": "rl.autocast(rl.bfloat16), which needs no scaler",
    "jit": "rl.compile, or rl.onnx.export to deploy a model",
    "utils": "rl.data for torch.utils.data, and rl.checkpoint",
}

# For whole kinds of names that do not exist: the advice, and the patterns of the names.
ABSENT = {
    "Tensors are dense. Multiply by a sparse matrix with index_add, and see scatter_reduce.": (
        ".*sparse.* (is_)?coalesced? (c?col_|c?row_)?indices values to_dense dense_dim s(spadd)?mm"
    ),
    "There are no nested tensors. Pad them, and keep the lengths.": ".*nested.* to_padded_tensor",
    "No dtype is quantised. See rl.quantize and nn.quantize.": (
        "q_.* qscheme int_repr (de|is_|fake_)?quantiz.* qu?int[0-9].*"
    ),
    "The compiler lays out memory. Drop memory_format=; for views see unfold and diagonal.": (
        ".*(stride|storage|data_ptr|_format|channels_last|resize|mkldnn).* set_ layout dim_order"
    ),
    "x.device is a name from rl.devices(), and x.to(name) moves a tensor.": (
        "(is_)?(ipu|maia|meta|mps|mtia|vulkan|xla|xpu|pinned|shared) get_device share_memory_"
    ),
    "A tensor keeps its shape. Assign the view, as in x = x.unsqueeze(0).": (
        "(unsqueeze|squeeze|t|transpose|swapaxes|swapdims)_"
    ),
    "It is a function of rl, which takes the tensor as an argument.": (
        "arc(cosh|sinh|tanh|tan2) bitwise_(left|right)_shift corrcoef cov fix histogram "
        "(greater|less)(_equal)? [hv]split i?stft nextafter not_equal polygamma positive"
    ),
    "Write the function on tensors, or use rl.vmap.": "(apply|map2?)_",
    "See rl.random and rl.distributions.": (
        "(cauchy|geometric|log_normal|random)_ poisson binomial [gs]et_rng_state (initial_)?seed"
    ),
    "See rl.linalg.": "cholesky.* (sym)?eig geqrf lstsq lu.* (or[gm])?qr (triangular_)?solve svd.*",
    "See rl.histogram and rl.bincount.": "histc mode",
    "Assign to a copy: y = x.clone(); y[index] = values.": ".*_scatter put_?",
    "Take the view, and then .clone() it.": ".*_copy",
    "Use new_zeros, new_empty or new_tensor.": "new",
    "conj() always gives the values themselves.": "conj_physical_? (is|resolve)_(conj|neg)",
    "There is nothing to set: runs repeat, and memory is managed. Drop the line.": (
        "backends use_deterministic_algorithms set_float32_matmul_precision cuda.empty_cache"
    ),
    "Floats are float32 unless you pass dtype= or call .to.": "set_default_(dtype|tensor_type)",
    "See rl.nn.functional.": (
        "[a-z_]+_pool[0-9].* conv(_transpose)?[0-9]d (batch|group|instance|layer|rms)_norm prelu "
        "[cs]elu_? dropout_? embedding hardshrink cosine_similarity pixel_(un)?shuffle"
    ),
}
LAST_RESORT = (
    "If it is PyTorch's, it has no counterpart here: write it with other functions. A model that "
    'stays in PyTorch can use torch.compile(model, backend="rushlight").'
)

# The rest of PyTorch's methods. A test keeps this list complete.
ABSENT_METHODS = """
    absolute_ acos_ acosh_ addbmm addbmm_ addmv_ addr addr_ apply_ arccos_ arccosh arccosh_ arcsin_
    arcsinh arcsinh_ arctan2 arctan2_ arctan_ arctanh arctanh_ as_strided as_strided_
    as_strided_scatter as_subclass asin_ asinh_ atan2_ atan_ atanh_ bitwise_left_shift
    bitwise_left_shift_ bitwise_right_shift bitwise_right_shift_ cauchy_ ccol_indices chalf cholesky
    cholesky_inverse coalesce col_indices conj_physical conj_physical_ const_data_ptr copysign_
    corrcoef cosh_ cov crow_indices data_ptr deg2rad_ dense_dim dequantize diagflat diagonal_scatter
    digamma_ dim_order divide_ dsplit eig erfc_ exp2_ fix fix_ float_power float_power_ frexp gcd
    gcd_ geometric_ geqrf ger get_device grad_dtype greater greater_ greater_equal greater_equal_
    hardshrink hash_tensor heaviside_ histc histogram hsplit hypot_ i0_ igamma igamma_ igammac
    igammac_ index indices int_repr ipu is_coalesced is_conj is_distributed is_inference is_ipu
    is_maia is_meta is_mkldnn is_mps is_mtia is_neg is_nested is_nonzero is_pinned is_quantized
    is_same_size is_set_to is_shared is_signed is_sparse_csr is_vulkan is_xla is_xpu
    isreal istft layout lcm lcm_ ldexp ldexp_ less less_ less_equal less_equal_ lgamma_ log_normal_
    logaddexp2 lstsq lu lu_solve map2_ map_ mode module_load mtia multiply_ mvlgamma mvlgamma_ name
    narrow_copy negative_ new new_empty_strided nextafter nextafter_ nonzero_static not_equal
    not_equal_ orgqr ormqr output_nr polygamma polygamma_ positive prelu put put_ q_per_channel_axis
    q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point qr qscheme rad2deg_ random_
    record_stream register_post_accumulate_grad_hook reinforce renorm renorm_ resize resize_
    resize_as resize_as_ resize_as_sparse_ resolve_conj resolve_neg retains_grad row_indices
    select_scatter set_ sgn_ share_memory_ sinc_ sinh_ slice_inverse slice_scatter smm solve
    sparse_dim sparse_mask sparse_resize_ sparse_resize_and_clear_ split_with_sizes squeeze_
    sspaddmm stft storage storage_offset storage_type stride subtract_ sum_to_size svd swapaxes_
    swapdims_ symeig t_ to_dense to_mkldnn to_padded_tensor to_sparse to_sparse_bsc to_sparse_bsr
    to_sparse_coo to_sparse_csc to_sparse_csr transpose_ triangular_solve true_divide_ unsafe_chunk
    unsafe_split unsafe_split_with_sizes unsqueeze_ untyped_storage values volatile vsplit xlogy_
    xpu
"""
