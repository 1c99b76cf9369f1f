"""Which buffers are made, used again and let go."""

from types import SimpleNamespace

from rushlight.backends.webgpu.pool import Pool


def new_pool():
    return Pool(lambda size: SimpleNamespace(size=size), lambda: None, largest=1 << 30)


def test_a_loop_gets_the_same_buffers_in_every_turn():
    pool = new_pool()

    def turn():
        leases = [pool.take(size) for size in (0, 5, 1000, 1001, 70_000)]
        return [address for _, address in leases]

    first = turn()
    assert len(set(first)) == 5 and turn() == first == turn()


def test_a_buffer_is_at_most_a_quarter_too_large_and_within_the_limit():
    pool = new_pool()
    for nbytes in (1025, 4096, 10**6, (1 << 30) - 1, 1 << 30):
        pool.take(nbytes)
        assert nbytes <= list(pool.buffers.values())[-1].size <= min(1.25 * nbytes, 1 << 30)


def test_sizes_that_keep_changing_take_bounded_memory():
    pool = new_pool()
    _kept, address = pool.take(100)
    for nbytes in range(1 << 20, 1 << 28, 1 << 20):
        pool.take(nbytes)
        assert sum(x.size for x in pool.buffers.values()) <= 2.5 * nbytes + (1 << 26) + 512
    assert pool.take(100)[1] != address
