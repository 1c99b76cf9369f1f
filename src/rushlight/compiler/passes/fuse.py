"""Grouping stages into kernels.

A consumer joins its producer when the two can share loops in such a way that every element is read
at the very point where it is computed. Strides alone decide that, so transposes and reshapes
between the two need no rules of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import NamedTuple

from rushlight.compiler.ir.blocks import POSITIONS, Access, Block
from rushlight.compiler.ir.stages import Contraction, Looped, Map, Ready, Reduce, Stage
from rushlight.compiler.passes.lower import blocks_needed
from rushlight.compiler.target import Target
from rushlight.ir.shapes import Shape, Strides, dense_strides

# Beyond these, a kernel runs out of registers and takes long to compile, for little gain.
MAX_KERNEL_TERMS, MAX_KERNEL_ACCESSES = 320, 64
# Several passes over a row pay only while it stays in a core's own cache.
MAX_ROW = 1 << 17
# Elements this far apart each take a cache line, and so many columns of those evict each other.
_FAR_APART, _MANY_COLUMNS = 16, 64


class LoopMap(NamedTuple):
    """Each turn of a loop goes `scale` further along `axis` of a stage, or of another loop nest."""

    axis: int
    scale: int

    def times(self, factor: int) -> LoopMap:
        return LoopMap(self.axis, self.scale * factor)


# One for each loop of a group, or `None` where that loop advances no axis.
LoopMaps = tuple[LoopMap | None, ...]


@cache  # Looking one up is several times quicker than making it.
def _along(axis: int) -> LoopMap:
    return LoopMap(axis, 1)


def strides_under(mapping: LoopMaps, strides: Strides) -> Strides:
    """Strides over a stage's axes, as strides over its group's loops."""
    return tuple([0 if to is None else strides[to.axis] * to.scale for to in mapping])


@dataclass(eq=False)
class Group:
    """Stages that share the loops `shape`, of which `inner` are combined over."""

    shape: Shape = ()
    inner: frozenset[int] = frozenset()
    members: dict[Stage, LoopMaps] = field(default_factory=dict)
    # Its place in the program, which is that of its latest stage.
    position: int = 0
    producers: dict[Group, None] = field(default_factory=dict)
    consumers: dict[Group, None] = field(default_factory=dict)
    # Why its first consumer could not join it.
    reason: str = ""

    @classmethod
    def of(cls, stage: Stage, position: int) -> Group:
        shape = stage.shape if isinstance(stage, Looped) else ()
        axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        combined = stage.axes if isinstance(stage, Reduce) else ()
        inner = frozenset(loop for loop, axis in enumerate(axes) if axis in combined)
        mapping = tuple([_along(axis) for axis in axes])
        return cls(tuple(shape[axis] for axis in axes), inner, {stage: mapping}, position)

    @property
    def contraction(self) -> Contraction | None:
        return next((stage for stage in self.members if isinstance(stage, Contraction)), None)

    @property
    def reductions(self) -> list[Reduce]:
        return [stage for stage in self.members if isinstance(stage, Reduce)]


class Refused(Exception):  # noqa: N818
    """Two groups cannot be one, for the reason given."""


def fuse(stages: Sequence[Stage], target: Target, overwritable: set[Block]) -> list[Group]:
    """Group `stages`, greedily and in order. `overwritable` are the donated arguments."""
    return _Fuser(stages, target, overwritable).groups()


class _Fuser:
    def __init__(self, stages: Sequence[Stage], target: Target, overwritable: set[Block]) -> None:
        self._target, self._overwritable = target, overwritable
        self._group: dict[Stage, Group] = {}
        self._writers: dict[Block, list[Stage]] = {}
        for stage in stages:
            for block in stage.writes:
                self._writers.setdefault(block, []).append(stage)
        for position, stage in enumerate(stages):
            self._add(stage, position)

    def groups(self) -> list[Group]:
        return list(dict.fromkeys(self._group.values()))

    def _add(self, stage: Stage, position: int) -> None:
        group = self._group[stage] = Group.of(stage, position)
        for need in stage.needs:
            group.producers[self._group[need]] = None
            self._group[need].consumers[group] = None
        for producer in sorted(group.producers, key=lambda other: -other.position):
            try:
                self._absorb(group, producer)
            except Refused as refusal:
                producer.reason = producer.reason or str(refusal)

    def _absorb(self, consumer: Group, producer: Group) -> None:
        self._check_kinds(producer, consumer)
        links = list(self._links(producer, consumer))
        shape, early, late = _shared_loops(producer.shape, consumer.shape, links)
        for written, read in links:
            if strides_under(early, written) != strides_under(late, read):
                raise Refused("its consumer reads it in another order")
        merged = Group(shape, _inner_loops(producer, early) or _inner_loops(consumer, late))
        for group, mapping in ((producer, early), (consumer, late)):
            if group.inner and _inner_loops(group, mapping) != merged.inner:
                raise Refused("its consumer reduces other axes")
            for stage, own in group.members.items():
                merged.members[stage] = _composed(mapping, own)
        _check_loops(merged)
        if producer.contraction or producer.reductions:
            _check_vector_axis(merged, producer, consumer, self._target.lanes)
        if _has_detour(producer, consumer):
            raise Refused("its consumer needs another kernel to run first")

        consumer.shape, consumer.inner, consumer.members = shape, merged.inner, merged.members
        consumer.reason = producer.reason
        self._group.update(dict.fromkeys(producer.members, consumer))
        del consumer.producers[producer], producer.consumers[consumer]
        for other in producer.producers:
            del other.consumers[producer]
            other.consumers[consumer] = consumer.producers[other] = None
        for other in producer.consumers:
            del other.producers[producer]
            other.producers[consumer] = consumer.consumers[other] = None

    def _check_kinds(self, producer: Group, consumer: Group) -> None:
        stages = (*producer.members, *consumer.members)
        for stage in stages:
            if isinstance(stage, Ready):
                raise Refused(f"a {stage.kernel.kind} kernel works on whole arrays")
            if isinstance(stage, Reduce) and stage.mode != "reduce":
                raise Refused(f"a {stage.mode} visits its elements in order")
            if stage.alone:
                raise Refused(stage.alone)
        if (
            any(isinstance(stage, Contraction) for stage in consumer.members)
            and producer.contraction
        ):
            raise Refused("its consumer is another contraction")
        reductions = producer.reductions + consumer.reductions
        maps = [stage for stage in stages if type(stage) is Map]
        if producer.contraction or consumer.contraction:
            if reductions or not self._target.has_epilogues:
                raise Refused("its consumer cannot be an epilogue")
        else:
            # Fusing a pass over all of a row saves more than writing it in place would.
            totals = [reduction.target.block.size for reduction in reductions]
            maps = [x for x in maps if self._may_overwrite(x) and x.target.block.size in totals]
        if any(map(self._may_overwrite, maps)):
            raise Refused("its consumer updates a tensor in place, which comes last")
        if len({reduction.along for reduction in reductions}) > 1:
            raise Refused("its consumer reduces other axes")
        terms = sum(stage.value.size for stage in stages if isinstance(stage, Map))
        accesses = {access for stage in stages for access in stage.reads}
        if terms > MAX_KERNEL_TERMS or len(accesses) + len(stages) > MAX_KERNEL_ACCESSES:
            raise Refused("it is as long as a kernel may be")

    def _may_overwrite(self, stage: Map) -> bool:
        size = stage.target.block.size
        return any(x.block in self._overwritable and x.block.size == size for x in stage.reads)

    def _links(self, producer: Group, consumer: Group) -> Iterator[tuple[Strides, Strides]]:
        """For each value that passes between the groups, its strides over the loops of each."""
        for reader, mapping in consumer.members.items():
            assert isinstance(reader, Looped)
            for writer in producer.members:
                if writer not in reader.needs:
                    continue
                assert isinstance(writer, Looped)
                block = writer.target.block
                if len(self._writers[block]) > 1:
                    raise Refused("it is one piece of an array")
                if isinstance(reader, Contraction):
                    raise Refused("a contraction reads its operands many times")
                if any(shift.block is block for shift in reader.target.shifts):
                    raise Refused("it is an offset")
                for access in reader.reads:
                    if block in blocks_needed(access):
                        if not _is_plain_read(access, writer.target):
                            raise Refused("its consumer reads it in another order")
                        written = strides_under(producer.members[writer], writer.target.strides)
                        yield written, strides_under(mapping, access.strides)


def _is_plain_read(read: Access, written: Access) -> bool:
    same_start = read.block is written.block and read.offset == written.offset
    return same_start and not (read.shifts or read.indexed or read.after)


def _shared_loops(
    early: Shape, late: Shape, links: list[tuple[Strides, Strides]]
) -> tuple[Shape, LoopMaps, LoopMaps]:
    """Loops that serve a producer and its consumer, and how they advance the loops of each.

    The link that spans most loops pairs them up. The spare ones, along which that value is reduced
    on one side or broadcast on the other, pair up in order.

    In `x - x.sum(1, keepdims=True)` on `(4, 8)`, the sums are written and read with the strides
    `(1, 0)`, which pairs the two loops of 4. The loop that sums and the one that broadcasts are
    spare, and become one loop of 8.
    """
    written, read = max(links, key=lambda link: sum(map(bool, link[1])))
    loops = _pair(early, written, late, read)
    spare_early = tuple(1 if stride else n for n, stride in zip(early, written, strict=True))
    spare_late = tuple(1 if stride else n for n, stride in zip(late, read, strict=True))
    if prod(spare_late) == 1:
        loops += [(n, _along(axis), None) for axis, n in enumerate(spare_early) if n > 1]
    elif prod(spare_early) == 1:
        loops += [(n, None, _along(axis)) for axis, n in enumerate(spare_late) if n > 1]
    else:
        loops += _pair(
            spare_early, dense_strides(spare_early), spare_late, dense_strides(spare_late)
        )
    loops.sort(key=_producer_order)
    return (
        tuple([extent for extent, _, _ in loops]),
        tuple([of_early for _, of_early, _ in loops]),
        tuple([of_late for _, _, of_late in loops]),
    )


# A loop's extent, and what it advances in the producer and in the consumer.
_SharedLoop = tuple[int, LoopMap | None, LoopMap | None]


def _producer_order(loop: _SharedLoop) -> tuple[int, int, int]:
    """The producer's loops keep their order, on which the next pairing relies, and come first."""
    _, early, late = loop
    if early:
        return 0, early.axis, -early.scale
    assert late is not None
    return 1, late.axis, 0


def _pair(early: Shape, written: Strides, late: Shape, read: Strides) -> list[_SharedLoop]:
    """The common refinement of two walks over the same elements, innermost loop first.

    The innermost loops of the two must have one stride. The longer is cut to the length of the
    shorter, and what is left of it is the next loop on its side.

    Written as `(6,)` and read as `(2, 3)`, a value gets two loops: one of 3 that is `LoopMap(0, 1)`
    for the writer and `LoopMap(1, 1)` for the reader, and one of 2 that is `LoopMap(0, 3)` and
    `LoopMap(0, 1)`. Written as `(3, 2)` it is refused, since 2 does not divide 3.
    """

    def innermost_last(shape: Shape, strides: Strides) -> list[tuple[int, int, LoopMap]]:
        walk = enumerate(zip(strides, shape, strict=True))
        loops = [(stride, n, _along(axis)) for axis, (stride, n) in walk if stride and n > 1]
        return sorted(loops, reverse=True)

    writing, reading = innermost_last(early, written), innermost_last(late, read)
    loops: list[_SharedLoop] = []
    while writing and reading:
        stride, n_early, of_early = writing.pop()
        read_stride, n_late, of_late = reading.pop()
        if stride != read_stride or (n_late % n_early and n_early % n_late):
            raise Refused("its consumer reads it in another order")
        extent = min(n_early, n_late)
        loops.append((extent, of_early, of_late))
        if n_early > extent:
            writing.append((stride * extent, n_early // extent, of_early.times(extent)))
        if n_late > extent:
            reading.append((stride * extent, n_late // extent, of_late.times(extent)))
    if writing or reading:
        raise Refused("its consumer reads only part of it")
    return loops


def _composed(outer: LoopMaps, own: LoopMaps) -> LoopMaps:
    """How new loops advance a stage, given how they advance its group's, and those the stage.

    If a new loop is `LoopMap(0, 3)` to the group, whose loop 0 is `LoopMap(2, 4)` to the stage, it
    is `LoopMap(2, 12)` to the stage. It advances nothing if either of the two is `None`.
    """
    composed = []
    for to_group in outer:
        to_stage = own[to_group.axis] if to_group else None
        if to_group and to_stage and to_group.scale > 1:
            to_stage = to_stage.times(to_group.scale)
        composed.append(to_stage)
    return tuple(composed)


def _inner_loops(group: Group, mapping: LoopMaps) -> frozenset[int]:
    return frozenset(loop for loop, to in enumerate(mapping) if to and to.axis in group.inner)


def _check_loops(group: Group) -> None:
    """Each stage must run at every point, or once for each row."""
    for mapping in group.members.values():
        skipped = {loop for loop, to in enumerate(mapping) if to is None}
        if skipped and skipped != group.inner:
            raise Refused("its consumer broadcasts it")
    if contraction := group.contraction:
        columns = len(contraction.shape) - 1
        if sum(to is not None and to.axis == columns for to in group.members[contraction]) > 1:
            raise Refused("its consumer cuts up its columns")
    if group.inner and _has_second_pass(group):
        if not group.reductions[0].along:
            raise Refused("its rows are not contiguous, so a second pass would miss the cache")
        if prod(group.shape[loop] for loop in group.inner) > MAX_ROW:
            raise Refused("its rows are too long to stay in cache")


def _check_vector_axis(merged: Group, producer: Group, consumer: Group, lanes: int) -> None:
    """The producer fixes the loop that vectors run along, and it must suit the consumer too."""
    leader = producer.contraction or producer.reductions[0]
    walks = [leader.target] if isinstance(leader, Contraction) else leader.reads
    strides = [strides_under(merged.members[leader], access.strides) for access in walks]
    loops = [walk.index(1) for walk in sorted(strides, key=lambda walk: walk.count(0)) if 1 in walk]
    if isinstance(leader, Reduce):
        loops = [loop for loop in loops if (loop in merged.inner) == leader.along]
    made = {block for stage in merged.members for block in stage.writes}
    strided = {
        access: stride
        for stage in consumer.members
        if loops and isinstance(stage, Looped)
        for access in (*(x for x in stage.reads if x.block not in made), stage.target)
        if access.block is not POSITIONS
        if (stride := strides_under(merged.members[stage], access.strides)[loops[0]]) not in (0, 1)
    }
    if len(strided) > 1:
        raise Refused("its consumer's other operands are laid out differently")
    far = (x >= _FAR_APART for x in strided.values())
    if lanes > 1 and producer.contraction and any(far) and leader.shape[-1] >= _MANY_COLUMNS:
        raise Refused("its consumer is quicker as a transpose of its own")


def _has_second_pass(group: Group) -> bool:
    """Whether something that visits every point needs a value of the whole row."""
    per_row = {
        s for s, mapping in group.members.items() if None in mapping or isinstance(s, Reduce)
    }
    visiting = (stage for stage, mapping in group.members.items() if None not in mapping)
    return any(need in per_row for stage in visiting for need in stage.needs)


def _has_detour(producer: Group, consumer: Group) -> bool:
    """Whether a third group depends on `producer` and is needed by `consumer`."""
    if len(consumer.producers) == 1:
        return False
    reached = [group for group in producer.consumers if group is not consumer]
    seen = set(reached)
    for group in reached:
        if consumer in group.consumers:
            return True
        fresh = [other for other in group.consumers if other not in seen]
        seen.update(fresh)
        reached += fresh
    return False
