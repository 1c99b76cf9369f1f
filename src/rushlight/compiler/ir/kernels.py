"""Kernels as back ends receive them: what to compute, over which loops, on which memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.target import MicroKernel
from rushlight.ir.dtypes import DType
from rushlight.ir.node import Node
from rushlight.ir.shapes import Shape, Strides

if TYPE_CHECKING:
    from rushlight.compiler.ir.plan import Plan


class Instruction(NamedTuple):
    """One step of a kernel's body. `args` are the positions of earlier steps.

    | `op`              | `args`         | `detail`       | meaning                               |
    |-------------------|----------------|----------------|---------------------------------------|
    | a pointwise name  | operands       |                | that row of the table                 |
    | `cast`, `bitcast` | value          |                | conversion to `dtype`                 |
    | `literal`         |                | its `repr`     | a constant                            |
    | `load`            | (index)        | operand        | an element, or with an index a gather |
    | `position`        |                | operand        | the element's offset itself, as int64 |
    | `product`         |                |                | the contraction's sum                 |
    | `reduce`, `scan`  | value          | pointwise name | combined over the inner loops         |
    | `store`           | value, (index) | operand        | a write, or with an index a scatter   |
    | `accumulate`      | value, index   | operand        | a scatter, as in `ACCUMULATIONS`      |

    Indices count from the end when negative, and are then clamped. A `cast` whose `detail` is
    `FOR_TOTAL` is the compiler's own, so a few terms may be combined before it.
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: int | str = 0
    # Whether it is done once for each row, outside the inner loops.
    per_row: bool = False


Body = tuple[Instruction, ...]
# The scatters that combine a value with what is there, and the pointwise name of how.
ACCUMULATIONS = {
    "accumulate": "add",
    **{f"accumulate_{name}": name for name in ("multiply", "maximum", "minimum")},
}
WRITES = ("store", *ACCUMULATIONS)


def steps_of(body: Body, *ops: str) -> list[int]:
    """The positions of the steps that are one of `ops`."""
    return [at for at, step in enumerate(body) if step.op in ops]


FOR_TOTAL = "for total"


@dataclass(eq=False, repr=False, kw_only=True)
class Kernel:
    kind: ClassVar[str]

    # The number of the graph's operation that it is known by, and the primitives that it holds.
    origin: int | None = None
    operations: tuple[str, ...] = ()
    # Why its consumers are not part of it.
    reason: str = ""

    def __repr__(self) -> str:
        return f"<{self.kind} kernel {list(self.shape)}: {', '.join(self.operations)}>"

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def reads(self) -> tuple[Access, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[Access, ...]:
        raise NotImplementedError

    @property
    def may_raise(self) -> bool:
        return False

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes_moved(self) -> int:
        """The bytes that it reads and writes, counting each once."""
        return sum(block.nbytes for block in {x.block for x in (*self.reads, *self.writes)})


@dataclass(eq=False, repr=False)
class BodyKernel(Kernel):
    """A kernel that runs `body` at each point of `shape`, over which `operands` have strides."""

    body: Body
    operands: tuple[Access, ...]
    # In the first kernel of a split sum, the first loop counts pieces of the first loop that sums.
    # This is the length of them all together, since the last may be short.
    whole: int | None = field(default=None, kw_only=True)
    # Until its loops have been settled, the lanes of the vectors that they are to suit.
    unsettled_lanes: int | None = field(default=None, kw_only=True)

    def _operands_of(self, *ops: str) -> tuple[Access, ...]:
        return tuple(self.operands[int(step.detail)] for step in self.body if step.op in ops)

    @property
    def reads(self) -> tuple[Access, ...]:
        return self._operands_of("load", "position")

    @property
    def writes(self) -> tuple[Access, ...]:
        return self._operands_of(*WRITES)

    @property
    def arithmetic(self) -> list[Instruction]:
        """The steps at each point. What is the same for a whole row is not counted."""
        varying: set[int] = set()
        steps = []
        for at, step in enumerate(self.body):
            if step.op in ("load", "position"):
                if step.args or any(self.operands[int(step.detail)].strides):
                    varying.add(at)
            elif step.op == "product" or not varying.isdisjoint(step.args):
                varying.add(at)
                if not (step.per_row or step.op in ("product", "store")):
                    steps.append(step)
        return steps

    @property
    def flops(self) -> int:
        return prod(self.shape) * len(self.arithmetic)

    @property
    def bytes_moved(self) -> int:
        touched: dict[object, int] = {}
        for access in self._operands_of("load", *WRITES):
            count = prod(self.shape) if access.indexed else access.footprint(self.shape)
            total = touched.get(access.block, 0) + count * access.block.dtype.itemsize
            touched[access.block] = min(total, access.block.nbytes)
        return sum(touched.values())


@dataclass(eq=False, repr=False)
class LoopKernel(BodyKernel):
    """For each *row* (a point of `outer`), passes over `inner` that combine its elements.

    Rows are independent. With no inner loops this is a map. Vectors run along the last inner
    loop if `along`, and otherwise across rows, on the last outer loop. `outer` is never empty.
    """

    outer: Shape
    inner: Shape
    along: bool
    is_copy: bool = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "row" if self.inner else "map"

    @property
    def shape(self) -> Shape:
        return self.outer + self.inner


@dataclass(frozen=True)
class SumOfProducts:
    """`sum over depth of left * right` at each point of a loop space that ends with the columns.

    `left` is the same for all columns, or else it is contiguous along them and may be 16-bit: the
    product is then *depthwise*. `right` is a matrix for each batch: its rows, the flattened
    `depth`, are `right_step` apart, and either that or the stride of its columns is 1. If it
    `is_in_panels`, each `right_step` columns are a contiguous matrix of their own, and the stride
    of its columns holds only from one panel to another.

    The depth and all strides count the words of `micro`. If those are single elements, `right` may
    be narrower than `micro` wants, for a target that packs it into panels.
    """

    micro: MicroKernel
    left: Access
    right: Access
    depth: Shape
    left_steps: Strides
    right_step: int
    is_in_panels: bool = False

    @property
    def is_depthwise(self) -> bool:
        return bool(self.left.strides[-1])

    @property
    def widens_right(self) -> bool:
        return self.micro.group == 1 and self.right.block.dtype is not self.micro.right


@dataclass(eq=False, repr=False)
class ContractionKernel(BodyKernel):
    """A product over `(*batch, *rows, columns)`, with `body` as its epilogue.

    `right` is the same for all rows. Neither `batch` nor `rows` is empty.
    """

    kind = "contraction"

    product: SumOfProducts
    batch: Shape
    rows: Shape
    columns: int

    @property
    def shape(self) -> Shape:
        return (*self.batch, *self.rows, self.columns)

    @property
    def reads(self) -> tuple[Access, ...]:
        return (self.product.left, self.product.right, *super().reads)

    @property
    def flops(self) -> int:
        depth = prod(self.product.depth) * self.product.micro.group
        return super().flops + 2 * prod(self.shape) * depth

    @property
    def bytes_moved(self) -> int:
        depth = prod(self.product.depth) * self.product.micro.group
        operands = (self.product.left, self.product.right)
        visited = (
            min(x.footprint(self.shape) * depth, x.block.size) * x.block.dtype.itemsize
            for x in operands
        )
        return super().bytes_moved + sum(visited)


@dataclass(eq=False, repr=False)
class NodeKernel(Kernel):
    """A kernel that computes one `node`. Each access has the shape of its input or result."""

    node: Node
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]

    @property
    def shape(self) -> Shape:
        return self.node.shape or (self.node.inputs[0].shape if self.node.inputs else ())

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[Access, ...]:
        return self.outputs


@dataclass(eq=False, repr=False)
class HostKernel(NodeKernel):
    """A node that NumPy computes."""

    kind = "library"

    # Whether it may be skipped when its last input, one boolean, is false.
    is_conditional: bool = False

    @property
    def may_raise(self) -> bool:
        return True


class AttentionKernel(NodeKernel):
    """Attention or its gradient. Queries, gradients and results are contiguous on their last axis,
    and the numbers for each row along the rows. A mask has the rank of the scores."""

    kind = "attention"

    @property
    def flops(self) -> int:
        q, k, v = self.node.inputs[:3]
        scores, d, e = prod(q.shape[:-1]) * k.shape[-2], q.shape[-1], v.shape[-1]
        return 2 * scores * (d + e if self.node.op.name == "attention" else 3 * d + 2 * e)


class QuantizedKernel(NodeKernel):
    """A `QuantizedLinear`. Its input is contiguous within each group, and the rest is C-ordered."""

    kind = "quantized"

    @property
    def flops(self) -> int:
        return 2 * self.node.inputs[0].size * self.node.shape[1]


class TopKernel(NodeKernel):
    """An `Argsort` of which only the first few positions are wanted."""

    kind = "top-k"


class Moving(NamedTuple):
    """Where a value is in turn 0 of a loop, and how many elements further on in each later one."""

    access: Access
    step: int


@dataclass(eq=False, repr=False)
class RecurrenceKernel(Kernel):
    """Runs `body` for `length` turns, with its arguments and results bound to outer memory."""

    kind = "recurrence"

    body: Plan
    length: int
    arguments: tuple[Moving, ...]
    results: tuple[Moving, ...]
    # Memory for the body's temporaries.
    arena: Access

    @property
    def shape(self) -> Shape:
        return (self.length,)

    @property
    def reads(self) -> tuple[Access, ...]:
        return tuple(x.access for x in self.arguments)

    @property
    def writes(self) -> tuple[Access, ...]:
        return (*(x.access for x in self.results), self.arena)

    @property
    def may_raise(self) -> bool:
        return any(kernel.may_raise for kernel in self.body.kernels)

    @property
    def flops(self) -> int:
        return self.length * sum(kernel.flops for kernel in self.body.kernels)
