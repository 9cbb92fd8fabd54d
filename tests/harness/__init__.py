"""Real servers, real keyfold processes and a raw client, for tests, benchmarks and the demo."""

from .keyfold import Keyfold, Proxy, Tool
from .servers import Cluster, Redis, Sentinels, key_slot
from .system import free_port, wait_until
from .tls import Authority
from .wire import OK, QUEUED, Client, Error, Simple

__all__ = [
    "OK", "QUEUED", "Authority", "Client", "Cluster", "Error", "Keyfold", "Proxy", "Redis",
    "Sentinels", "Simple", "Tool", "free_port", "key_slot", "wait_until",
]
