"""A long-lived Ray actor for each GPU of a cluster, or for each group of its cores."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

from batchner.errors import BatchnerError, UsageError
from batchner.job.execute import CALLS_AT_ONCE, Call, Worker, WorkerLostError
from batchner.job.request import Job
from batchner.output.location import Output
from batchner.startup import tune_process

# Beyond this, one process's Python threads would hold its cores back.
_MOST_CORES = 8
START_SECONDS = 30


@contextmanager
def private_ray(is_local: bool) -> Iterator[None]:
    """Import and start Ray within this: it then reports nothing, and a local one is on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if is_local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        from ray._private.node import Node
    except ImportError:
        raise UsageError("--ray needs Ray. Install it: pip install 'batchner[ray]'.") from None
    # With the dashboard and usage reports both off, Ray still starts this server, which then asks
    # the clouds' metadata services where it is. No setting prevents that.
    start_api_server = Node.start_api_server
    Node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        Node.start_api_server = start_api_server


@contextmanager
def ray_workers(
    address: str, job: Job, output: Output, device: str | None, most: int
) -> Iterator[list[Call]]:
    with ExitStack() as connected:
        _connect(address, connected)
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        has_gpus = any(resources.get("GPU") for resources in nodes.values())
        kind = device or ("cuda" if has_gpus else "cpu")
        places = [(node, needs) for node, has in nodes.items() for needs in _split(has, kind)]
        if not places:
            raise UsageError(
                f"The job needs --device {kind}, and the Ray cluster {address} has none. "
                "Add nodes that do, or name another --device."
            )
        environment = {n: os.environ[n] for n in job.product.environment if n in os.environ}
        # Tied to its node, an actor fails with it instead of waiting for another.
        actors = [
            ray.remote(_Actor)
            .options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                max_concurrency=CALLS_AT_ONCE,
                **needs,
            )
            .remote(Path.cwd(), environment, job, output, kind)
            for node, needs in places[:most]
        ]
        started = [actor.__ray_ready__.remote() for actor in actors]
        if not ray.wait(started, timeout=START_SECONDS)[0]:
            raise BatchnerError(
                f"The Ray cluster {address} started no worker within {START_SECONDS} s. Other jobs "
                "may be holding its cores or GPUs. "
                "Check with `ray status`, and run again when a node is free."
            )
        yield [partial(_call, actor) for actor in actors]


def _connect(address: str, connected: ExitStack) -> None:
    # Ray prints its news, such as a node's death, where --json goes.
    connected.enter_context(redirect_stdout(sys.stderr))
    on_termination = signal.getsignal(signal.SIGTERM)
    with private_ray(address == "local"):
        import ray

        connected.callback(ray.shutdown)
        try:
            own = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError) as error:
            raise BatchnerError(
                f"Cannot reach the Ray cluster {address}: {error} Check the address, HOST:PORT."
            ) from error
        finally:
            signal.signal(signal.SIGTERM, on_termination)  # Ray installs its own


def _split(resources: dict[str, float], kind: str) -> list[dict[str, Any]]:
    """What each actor on a node asks for."""
    cores = int(resources.get("CPU", 0))
    if kind == "cuda":
        gpus = int(resources.get("GPU", 0))
        return [{"num_gpus": 1, "num_cpus": min(cores // gpus, _MOST_CORES)} for _ in range(gpus)]
    groups = -(-cores // _MOST_CORES)
    return [{"num_cpus": (cores + group) // groups} for group in range(groups)]


def _call(actor: Any, *request: Any) -> Any:
    import ray

    try:
        return ray.get(actor.call.remote(*request))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise WorkerLostError(
            f"The last Ray worker was lost: {error}\nFinished parts are kept. Check that every "
            "node has this batchner and enough memory, and run again."
        ) from None


class _Actor:
    def __init__(
        self, folder: Path, environment: dict[str, str], job: Job, output: Output, device: str
    ) -> None:
        with suppress(OSError):
            os.chdir(folder)  # a model's path may be relative
        os.environ.update(environment)
        tune_process()
        self._worker = Worker(job, output, device)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)
