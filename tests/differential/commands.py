"""The server's data commands, and how the differential test treats each."""

from dataclasses import dataclass
from typing import Any, Iterator, Optional

from harness.servers import Redis
from harness.wire import Map, Set, Simple

from .grammar import Generator, from_docs
from .written import WRITTEN

# A trial sends these itself: around other commands, or to compare whole keyspaces.
STRUCTURAL = {"watch", "eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro",
              "keys", "scan", "dbsize", "randomkey", "flushdb", "flushall"}

# Never sent, because keyfold refuses them.
EXEMPT = {"swapdb", "trimslots", "clusterscan"}

# Not sent in every form or place, because keyfold refuses some.
RESTRICTED = {"sort", "sort_ro", "keys", "scan", "dbsize", "randomkey"}


@dataclass(frozen=True)
class DataCommand:
    name: str
    group: str
    blocking: bool
    generate: Optional[Generator]


def data_commands(server: Redis) -> list[DataCommand]:
    """Those that take a key or belong to @keyspace, but for pub/sub and administration."""
    with server.client(protocol=3) as client:
        table = _plain(client.must("COMMAND"))
        docs = dict(_with_subcommands(_plain(client.must("COMMAND", "DOCS"))))
    commands = []
    for entry in table:
        for name, _, flags, _, _, _, categories, _, key_specs, _ in entry[9] or [entry]:
            name = name.lower()
            if "admin" in flags or "pubsub" in flags or name.endswith("|help"):
                continue
            if key_specs or "@keyspace" in categories:
                commands.append(_describe(name, docs[name], "blocking" in flags, bool(key_specs)))
    return sorted(commands, key=lambda command: command.name)


def _describe(name: str, docs: dict[str, Any], blocking: bool, has_keys: bool) -> DataCommand:
    generate = WRITTEN.get(name)
    if not generate and has_keys and "arguments" in docs and name not in STRUCTURAL | EXEMPT:
        generate = from_docs(docs, docs["group"])
    return DataCommand(name, docs["group"], blocking, generate)


def _with_subcommands(docs: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, entry in docs.items():
        yield name.lower(), entry
        yield from _with_subcommands(entry.get("subcommands", {}))


def _plain(reply: Any) -> Any:
    if isinstance(reply, Map):
        return {_plain(key): _plain(value) for key, value in reply.items}
    if isinstance(reply, (Set, list)):
        return [_plain(item) for item in getattr(reply, "items", reply)]
    if isinstance(reply, Simple):
        return reply.text
    return reply.decode() if isinstance(reply, bytes) else reply
