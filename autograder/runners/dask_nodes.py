"""Dask as this package needs it: one port for each node, and nothing that wakes during a timing.

Import Dask through this module, since some of its settings are read when it is imported.
"""

import logging
from typing import Any

import dask

dask.config.set(
    {
        "distributed.diagnostics.nvml": False,
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.interval": "1 hour",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.admin.tick.interval": "1 s",
    }
)

import distributed  # noqa: E402

logging.getLogger("distributed").setLevel(logging.ERROR)
Client, Security, SpecCluster = distributed.Client, distributed.Security, distributed.SpecCluster
get_worker = distributed.get_worker


class _WithoutHttp:
    """Even without a dashboard, Dask serves its logs and tasks over plain HTTP, to anyone."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class Worker(_WithoutHttp, distributed.Worker):
    def __init__(self, scheduler: str, **options: Any) -> None:
        """Listens only on the network that leads to the scheduler."""
        host = distributed.utils.get_ip(distributed.comm.get_address_host(scheduler))
        super().__init__(scheduler, host=host, **options)
