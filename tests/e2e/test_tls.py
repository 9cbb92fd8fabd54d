"""TLS towards clients and towards Redis."""

import ssl

import pytest

from harness import OK, Authority
from harness.packed import numbered, serve_packed, store, wait_for_blocked
from harness.wire import PONG


def server_flags(authority):
    identity = authority.issue("proxy")
    return {"tls_cert": identity.cert, "tls_key": identity.key}


@pytest.mark.parametrize("kind", ["start_redis", "start_cluster"])
def test_every_kind_of_traffic_with_tls_on_both_sides(request, keyfold, authority, kind):
    backend = request.getfixturevalue(kind)(tls=authority)
    keyfold.pack(backend, redis_ca=authority.cert)
    proxy = keyfold.serve(backend, redis_ca=authority.cert, **server_flags(authority))
    client, other = (proxy.client(tls=authority.context()) for _ in range(2))
    keys = numbered(2000)
    store(client, backend, keys)
    assert client.pipeline(("GET", key) for key in keys) == list(keys.values())
    assert client.pipeline([("MULTI",), ("INCR", "key:1"), ("EXEC",)])[-1] == [2]

    large = bytes(range(256)) * 20_000
    other.send("BLPOP", "queue", 0)
    wait_for_blocked(backend, 1)
    assert client("RPUSH", "queue", large) == 1
    assert other.read() == [b"queue", large]

    other.must("SUBSCRIBE", "news")
    client.must("PUBLISH", "news", "x")
    assert other.read() == [b"message", b"news", b"x"]


def test_plain_text_and_silent_clients_harm_no_other(keyfold, redis, authority):
    proxy = serve_packed(keyfold, redis, **server_flags(authority))
    with proxy.client() as silent, proxy.client() as plain:
        silent.send_raw(b"\x16\x03\x01")
        with pytest.raises(ConnectionError):
            plain("SET", "k", "unencrypted")
        assert proxy.client(tls=authority.context())("GET", "k") is None


def test_quit_ends_the_session_as_tls_asks(keyfold, redis, authority):
    context = authority.context()
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    client = keyfold.serve(redis, **server_flags(authority)).client(tls=context)
    client.socket.suppress_ragged_eofs = False
    assert client("QUIT") == OK
    assert client.socket.recv(1) == b""


def test_client_certificates_are_demanded_when_asked_for(keyfold, redis, authority, tmp_path):
    proxy = keyfold.serve(redis, tls_client_ca=authority.cert, **server_flags(authority))
    for identity in (None, Authority(tmp_path).issue("stranger")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            proxy.client(tls=authority.context(identity))("PING")
    assert proxy.client(tls=authority.context(authority.issue("app")))("PING") == PONG


def test_redis_must_have_a_trusted_certificate(keyfold, start_redis, authority, tmp_path):
    redis = start_redis(tls=authority)
    for flags in ({}, {"redis_ca": Authority(tmp_path).cert}):
        assert "certificate" in keyfold.run(redis, "status", status=1, **flags).stderr
    assert keyfold.report(redis, "status", redis_ca=authority.cert)["rules"] == []


def test_redis_must_have_a_certificate_for_its_address(keyfold, start_redis, authority):
    redis = start_redis(tls=authority)
    misnamed = authority.issue("misnamed", hosts="DNS:other.invalid")
    redis.must("CONFIG", "SET", "tls-cert-file", str(misnamed.cert),
               "tls-key-file", str(misnamed.key))
    for host in ("127.0.0.1", "localhost"):
        refusal = keyfold.run(f"rediss://{host}:{redis.port}", "status", status=1,
                              redis_ca=authority.cert)
        assert "certificate" in refusal.stderr


def test_keyfold_presents_its_certificate_to_redis(keyfold, start_redis, authority):
    redis = start_redis(tls=authority, tls_auth_clients="yes")
    keyfold.run(redis, "status", status=1, redis_ca=authority.cert)
    identity = authority.issue("keyfold")
    proxy = keyfold.serve(redis, redis_ca=authority.cert, redis_cert=identity.cert,
                          redis_key=identity.key)
    assert proxy.client()("SET", "k", 1) == OK


def test_a_key_that_does_not_fit_the_certificate_stops_the_start(keyfold, redis, authority):
    wrong = authority.issue("other").key
    refusal = keyfold.run(redis, "serve", listen="127.0.0.1:0", status=1,
                          **{**server_flags(authority), "tls_key": wrong})
    assert "key" in refusal.stderr.replace("keyfold", "")
