"""What the proxy answers itself is still subject to what Redis allows keyfold's own user."""

from harness import OK, wait_until
from harness.packed import serve_packed, store
from harness.wire import is_error


def test_its_acl_holds_for_emulated_commands_from_the_start(keyfold, redis):
    keyfold.pack(redis)
    redis.must("ACL", "SETUSER", "default", "-keys", "-getdel", "-strlen", "-client|kill")
    with keyfold.serve(redis).client() as client:
        assert client("SET", "key", 1) == OK
        assert redis.must("EXISTS", "key") == 0
        for command in [("KEYS", "*"), ("GETDEL", "key"), ("STRLEN", "key"),
                        ("CLIENT", "KILL", "ID", 9999)]:
            reply = client(*command)
            assert is_error(reply, "NOPERM") and reply == redis.call(*command)
        assert client("GET", "key") == b"1"


def test_a_change_to_its_acl_reaches_a_running_proxy(keyfold, redis):
    with serve_packed(keyfold, redis).client() as client:
        store(client, redis, {"key": "abc"})
        assert client("STRLEN", "key") == 3
        assert redis.call("ACL", "SETUSER", "default", "-strlen") == OK
        wait_until(lambda: is_error(client("STRLEN", "key"), "NOPERM"), "the refusal")


def test_a_renamed_command_is_unknown_by_its_old_name(keyfold, start_redis):
    redis = start_redis(rename_command="KEYS hidden-keys")
    with serve_packed(keyfold, redis).client() as client:
        assert client("SET", "key", 1) == OK
        assert is_error(client("KEYS", "*"), "ERR unknown command 'KEYS'")
