"""A proxy that runs out of file descriptors."""

import contextlib
import socket

from harness import OK, wait_until
from harness.caps import assert_rests, file_limit
from harness.packed import has_input, total
from harness.persisted import SOON
from harness.sql_fixtures import on
from harness.system import HOST
from harness.wire import NULL_ARRAY, PONG, is_error

LIMIT = 128
SHORTAGE = "file descriptors"


def crowd(proxy):
    """Clients, until one is turned away."""
    clients = []
    while (reply := (client := proxy.client())("PING")) == PONG:
        clients.append(client)
    assert is_error(reply, "max number of clients", SHORTAGE)
    return clients


def is_served(proxy):
    with contextlib.suppress(ConnectionError), proxy.client() as client:
        return client("SET", "k", 1) == OK


def test_clients_leave_enough_for_reaching_redis(keyfold, redis):
    proxy = keyfold.serve(redis)
    with file_limit(proxy, LIMIT):
        clients = crowd(proxy)
        assert len(clients) > LIMIT // 2
        latecomers = [proxy.client() for _ in range(LIMIT)]
        assert all(is_error(client.read(), SHORTAGE) for client in latecomers)
        redis.restart()
        assert clients[0]("GET", "n") is None
        assert [client("INCR", "n") for client in clients] == list(range(1, len(clients) + 1))
        assert clients[0]("BLPOP", "list", 0.01) == NULL_ARRAY
        for client in clients:
            client.close()
        wait_until(lambda: is_served(proxy), "new clients to be served")
    assert SHORTAGE in proxy.stderr


def test_only_the_command_that_needs_another_connection_fails(keyfold, redis):
    proxy = keyfold.serve(redis, timeout="2s")
    with file_limit(proxy, LIMIT):
        bystander, *blockers = crowd(proxy)
        assert bystander("SET", "k", 1) == OK
        for client in blockers:
            client.send("BLPOP", "list", 0)

        def settled():
            refused = [client for client in blockers if has_input(client, 0)]
            blocked = total(redis, "clients", "blocked_clients")
            return len(refused) + blocked == len(blockers) and refused

        refused = wait_until(settled, "each to block or be refused")
        assert all(is_error(client.read(), SHORTAGE) for client in refused)
        assert is_error(refused[0]("SUBSCRIBE", "news"), SHORTAGE)
        assert refused[0].pipeline([("WATCH", "k"), ("MULTI",), ("EXEC",)])[-1] == NULL_ARRAY
        assert bystander("INCR", "k") == 2
        assert "Redis at" not in proxy.stderr

        blocked = [client for client in blockers if client not in refused]
        bystander.must("RPUSH", "list", *["job"] * len(blocked))
        assert all(client.read() == [b"list", b"job"] for client in blocked)
        assert refused[0]("BLPOP", "list", 0.01) == NULL_ARRAY


@on("postgresql/standalone", kinds=("postgresql", "mariadb"))
def test_with_none_at_all_it_waits_and_then_goes_on(site):
    proxy = site.rule(delay=SOON).serve(metrics=f"{HOST}:0", timeout="2s")
    port = int(proxy.wait_for_log(r"metrics at http://[^:]+:(\d+)")[1])
    client = proxy.client()
    site.insert({"stored": b"row"})
    client.must("SET", "item:1", "first")
    site.wait_for_rows({"stored": b"row", "1": b"first"})

    with file_limit(proxy, 3):
        newcomer, scraper = proxy.client(), socket.create_connection((HOST, port), 30)
        proxy.wait_for_log("cannot accept a client")
        proxy.wait_for_log("cannot accept a connection for metrics")
        site.database.stop()
        site.database.start()
        assert client("SET", "item:1", "second") == OK
        assert is_error(client("GET", "item:stored"), "cannot load")
        for node in site.backend.primaries:
            node.must("CLIENT", "KILL", "TYPE", "normal")
        assert is_error(client("GET", "item:1"), "ERR keyfold: ")
        proxy.wait_for_log("Too many open files")
        assert_rests(proxy)

    wait_until(lambda: client("GET", "item:stored") == b"row", "loads to work")
    assert newcomer("GET", "item:1") == b"second"
    scraper.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert b" 200 " in scraper.recv(100)
    site.wait_for_rows({"stored": b"row", "1": b"second"})
