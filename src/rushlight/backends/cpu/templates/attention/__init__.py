"""The attention template.

Vectors run along a block of queries, one tile wide. Scores then come out of the tile already laid
out as a panel for the next product, a softmax needs no work across lanes, and keys and values need
no rearranging. A block only ever holds its own scores, and with a causal mask it stops at the
last key that it can see.
"""

from __future__ import annotations

from math import prod

from rushlight.backends.cpu.launch import Launch, Operand, task_count
from rushlight.backends.cpu.templates.attention.decoding import emit_decoding
from rushlight.backends.cpu.templates.attention.forward import emit_forward
from rushlight.backends.cpu.templates.attention.gradient import KEY_BLOCK, emit_gradient
from rushlight.backends.cpu.templates.attention.head import AttentionParameters
from rushlight.backends.cpu.templates.tile import Tile
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.compiler.ir.kernels import AttentionKernel
from rushlight.compiler.target import BFLOAT16, MicroKernel
from rushlight.ir.ops.composites.attention import Attention, FlashAttention
from rushlight.ir.symbols import smaller

# What the softmax costs for each vector of scores, in cycles.
_SOFTMAX_CYCLES = 16
# Heads that were split off a wider axis have rows so far apart that they evict each other. A task
# with this many blocks of queries repays a compact copy.
_COPIED_FROM = 4
# A head with this many repays a copy in pairs of bfloat16. Threads have no say, since bits change.
_PAIRED_FROM = 2


def schedule(kernel: AttentionKernel, machine: Machine, threads: int) -> Launch:
    op, (q, _, v) = kernel.node.op, kernel.node.inputs[:3]
    assert isinstance(op, FlashAttention)
    *batch, queries, d = q.shape
    keys, e = v.shape[-2:]
    lanes = machine.vector_bytes // q.dtype.itemsize
    is_forward = isinstance(op, Attention)
    has_rows = all(x.strides[-1] == 1 for x in kernel.inputs[1:3])
    micro, tallest = (
        MicroKernel.plain(q.dtype),
        8 if machine.registers > 16 else 6 if machine.has_fma else 4,
    )
    tile = Tile(micro, tallest, 1 + (queries > lanes), lanes)
    width, blocks = tile.columns, ceil_div(queries, tile.columns)
    vectors = prod(batch) * blocks * tile.vectors * keys
    cycles = vectors * ((d + e) / 2 + _SOFTMAX_CYCLES) * (1 if is_forward else 2.5)
    # A causal head's later blocks are longer, so tasks take every so many rather than a range.
    wanted = ceil_div(task_count(cycles, threads), prod(batch))
    shares = smaller(wanted, blocks) if is_forward else 1
    copies = blocks >= _COPIED_FROM * shares and has_rows

    # Room for whole panels, and for the one row too many that a tile may write.
    d_room, e_room, key_room = round_up(d, width), round_up(e, width), keys + 1
    is_few = 2 * queries <= lanes and has_rows and d % lanes == e % lanes == 0
    if not is_forward:
        per_block = [d_room * width] * 3 + [e_room * width] * 2 + [KEY_BLOCK * width] * 2
        emit, sizes = emit_gradient, [*per_block, key_room * d_room, key_room * e_room]
    elif is_few and not op.settings.dropout:
        fits = (n for n in (4, 2, 1) if e % (n * lanes) == 0 and 8 * n <= machine.registers)
        tile = Tile(micro, 4, next(fits), lanes)
        emit, sizes = emit_decoding, [queries * round_up(keys, lanes), (queries + 1) * e]
    else:
        emit, sizes = emit_forward, [d_room * width, key_room * width, *[e_room * width] * 2]
        is_narrow = op.settings.is_bfloat16 and BFLOAT16 in machine.micro_kernels
        if is_narrow and blocks >= _PAIRED_FROM and has_rows:
            tile, copies = tile._replace(micro=BFLOAT16), True
    sizes += [copies * keys * round_up(size, lanes) for size in (d, e)]
    starts = [round_up(sum(sizes[:n]), lanes) for n in range(len(sizes) + 1)]
    along = len(batch) + (emit is emit_decoding)
    parameters = AttentionParameters(
        settings=fixed(op.settings),
        tile=fixed(tile),
        inputs=tuple(Operand.of(x, along if x.strides else None) for x in kernel.inputs),
        outputs=tuple(map(Operand.of, kernel.outputs)),
        batch=tuple(batch),
        queries=queries,
        keys=keys,
        sizes=(d, e),
        shares=shares,
        copies=fixed(copies),
        multiply=tuple(tile._replace(rows=n).routine() for n in range(2, tile.rows + 1, 2)),
        pack=tile.packer(transposes=False),
        transpose=tile.packer(transposes=True),
        arrays=tuple(starts[:-1]),
    )
    return Launch(emit, parameters, prod(batch) * shares, cycles, starts[-1] * q.dtype.itemsize)
