"""Where a cluster's processes live: on loopback, or in network namespaces that reach only each other."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from uuid import uuid4


class Host(NamedTuple):
    address: str = "127.0.0.1"
    namespace: str | None = None


@contextmanager
def bridged(n_workers: int) -> Iterator[list[Host]]:
    """Yield the scheduler's host, which has the bridge, and then one for each worker."""
    name = f"dclust-{uuid4().hex[:8]}"
    hub, *others = hosts = [Host(f"192.0.2.{n + 1}", f"{name}-{n}") for n in range(n_workers + 1)]
    with ExitStack() as stack:
        for host in hosts:
            _ip(f"netns add {host.namespace}")
            stack.callback(_ip, f"netns delete {host.namespace}")
        _ip(f"-n {hub.namespace} link add eth0 type bridge")
        for n, host in enumerate(others):
            _ip(f"-n {hub.namespace} link add port{n} up type veth peer name eth0 netns {host.namespace}")
            connect(hub, n, True)
        for host in hosts:
            _ip(f"-n {host.namespace} address add {host.address}/24 dev eth0")
            _ip(f"-n {host.namespace} link set eth0 up")
            _ip(f"-n {host.namespace} link set lo up")
        yield hosts


def connect(hub: Host, worker: int, is_connected: bool) -> None:
    """Plug a worker into the bridge, or let its packets vanish without a word to either end."""
    _ip(f"-n {hub.namespace} link set port{worker} {'master eth0' if is_connected else 'nomaster'}")


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
