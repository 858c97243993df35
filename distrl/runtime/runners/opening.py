"""Starts and ends the runner that a config asks for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from threadpoolctl import threadpool_limits

from distrl.runtime.config.schema import Config
from distrl.runtime.runners.local import LocalRunner
from distrl.runtime.runners.processes import ProcessRunner
from distrl.runtime.runners.runner import Runner
from distrl.runtime.runners.user_modules import freeze_user_sources


@contextmanager
def open_runner(config: Config) -> Iterator[Runner]:
    has_child_processes = config.runner != "local" or config.env.isolate
    with threadpool_limits(1), freeze_user_sources() if has_child_processes else nullcontext():
        if config.runner == "local":
            yield LocalRunner()
        elif config.runner == "processes":
            yield ProcessRunner()
        elif config.ray.address:
            from distrl.runtime.runners.cluster import ClusterRunner, joined

            with joined(config.ray), closing(ClusterRunner(config)) as runner:
                yield runner
        else:
            from distrl.runtime.runners.embedded_ray import embedded_ray

            with embedded_ray(cpus=min(config.collect.workers + config.replay.shards + 3, 16)):
                # Only now that Ray's variables are set.
                from distrl.runtime.runners.ray_actors import RayRunner

                yield RayRunner()
