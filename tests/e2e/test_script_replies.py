"""A script can make up any reply, and none of them steers the proxy."""

import select
import socket

import pytest

from harness import Error, key_slot
from harness.system import HOST
from harness.wire import is_error

# It gives up in the end, so that a proxy that obeys the reply does not loop.
COUNT_AND_FAIL = """
if redis.call('INCR', KEYS[1]) > 3 then return 'obeyed' end
return redis.error_reply(ARGV[1])"""


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
def test_a_made_up_redirect_is_a_reply_like_any_other(keyfold, cluster, packed):
    if packed:
        keyfold.pack(cluster)
    slot, owner = key_slot("{t}"), cluster.owner("{t}")
    other = next(node for node in cluster.primaries if node is not owner)
    proxy = keyfold.serve(cluster, timeout="2s")
    with socket.create_server((HOST, 0)) as stranger, proxy.client() as client:
        no_node = f"{HOST}:{stranger.getsockname()[1]}"
        for kind in ("MOVED", "ASK"):
            for where in (f"{slot} {no_node}", f"{slot + 1} {no_node}",
                          f"{slot + 1} {other.address}", f"{slot} {owner.address}"):
                text = f"{kind} {where}"
                assert client("EVAL", COUNT_AND_FAIL, 1, "{t}" + text, text) == Error(text)
                assert client("GET", "{t}" + text) == b"1"
            text = f"{kind} 5 {no_node}"
            assert client("EVAL", "return redis.error_reply(ARGV[1])", 0, text) == Error(text)
        assert not select.select([stranger], [], [], 0.2)[0], "the proxy dialled the address"


def test_a_reply_too_large_for_the_server_is_tried_at_most_twice(keyfold, start_redis):
    redis = start_redis(client_output_buffer_limit="normal 1mb 0 0")
    redis.must("SETRANGE", "big", 2_000_000, "x")
    with keyfold.serve(redis, timeout="2s").client() as client:
        assert is_error(client("GETRANGE", "big", 0, -1), "ERR keyfold: ")
        assert client("STRLEN", "big") == 2_000_001
    assert redis.info("commandstats")["cmdstat_getrange"].split(",")[0] in ("calls=1", "calls=2")
