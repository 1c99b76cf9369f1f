"""Which traces are worth keeping, when a function's arguments change from call to call.

Guarding a trace costs several plain calls. It pays only if such arguments come again before the
trace has to make room for another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

# So many kinds of arguments are kept at first sight: training and evaluation, with short batches.
_AT_FIRST_SIGHT = 8
# But past the first, new shapes alone are not, once the traces have had this many nodes in all.
_SHAPES_AT_FIRST_SIGHT, _FEW_NODES = 1, 400
# Among this many kinds, any one may never come again. A large function then runs unguarded until
# that has cost about what guarding it would.
_MANY, _SIGHTS_AMONG_MANY = 16, 4
# Every count is halved after this many calls, so that old favourites give way to new ones.
_HALF_LIFE = 1024


class Admission:
    """How often each key has come lately. It holds only hashes, so no argument is kept alive."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._admitted = self._halved_at = 0
        self.nodes = 0

    def admits(self, key: Hashable, call: int, rival_uses: int, *, is_new_shape: bool) -> bool:
        """Whether to keep a trace for `key`, in place of one that has had `rival_uses` lately."""
        if call - self._halved_at > _HALF_LIFE:
            self._counts = Counter({x: n // 2 for x, n in self._counts.items() if n > 1})
            self._halved_at = call
        self._counts[hash(key)] += 1
        limit = (
            _SHAPES_AT_FIRST_SIGHT if is_new_shape and self.nodes > _FEW_NODES else _AT_FIRST_SIGHT
        )
        sights = _SIGHTS_AMONG_MANY if len(self._counts) > _MANY and self.nodes > _FEW_NODES else 1
        if self._admitted >= limit and self._counts[hash(key)] <= sights + 2 * rival_uses:
            return False
        self._admitted += 1
        del self._counts[hash(key)]
        return True


def recent_uses(uses: int, since: int, call: int) -> int:
    """Roughly the count that a key would have, after `uses` calls between `since` and `call`."""
    return max(uses * _HALF_LIFE // max(call - since, _HALF_LIFE), 1)
