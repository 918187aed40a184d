"""Where stretches are worked on: this machine's cores, or a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import Result, in_order, usable_cores

CONNECT_S = 10


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int

    def map(self, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """`work(*task)` for each task, in order. Tasks are drawn only as workers come free."""
        return in_order(self.executor, work, tasks, self.count)


@contextmanager
def local_workers(count: int | None = None) -> Iterator[Workers]:
    """Threads, since the kernels release the interpreter's lock; by default one for each core."""
    count = count or usable_cores()
    executor = ThreadPoolExecutor(count)
    try:
        with threadpool_limits(1):  # BLAS's own threads would only spin against these
            yield Workers(executor, count)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """The workers of a Dask scheduler. They need depthrig but not the dataset: tasks carry their data."""
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise DepthrigError('a cluster needs Dask; in the clone, run: pip install ".[cluster]"') from None
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}):
        try:
            client = Client(address, timeout=CONNECT_S)
        except (OSError, ValueError) as error:
            raise DepthrigError(f"no Dask scheduler answers at {address!r}: {error}") from None
        with client:
            try:
                client.wait_for_workers(1, timeout=CONNECT_S)
            except TimeoutError:
                raise DepthrigError(f"the Dask scheduler at {address} has no workers") from None
            try:
                client.run(_limit_threads)
            except ImportError:
                raise DepthrigError(f"install depthrig on the workers of {address}") from None
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()))


def _limit_threads() -> None:
    threadpool_limits(1)
