"""Arguments, exit statuses and the configuration file."""

import pytest

from harness import OK, free_port

SUBCOMMANDS = ["serve", "pack", "unpack", "verify", "status"]


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "keyfold.ini"
        path.write_bytes(text.encode())
        return path

    return write


def node_reached(keyfold, backend=None, **flags):
    [node] = keyfold.report(backend, "status", **flags)["nodes"]
    return node["address"]


def test_help(keyfold):
    overview = keyfold.run(None, "--help").stdout
    for subcommand in SUBCOMMANDS:
        assert subcommand in overview
        assert "--redis" in keyfold.run(None, subcommand, "--help").stdout


@pytest.mark.parametrize("command", ["", "pack", "queue", "queue add"])
def test_help_may_come_before_the_command_and_has_examples(keyfold, command):
    text = keyfold.run(None, "help", *command.split()).stdout
    assert text == keyfold.run(None, *command.split(), "--help").stdout
    assert f"Usage: keyfold {command}" in text
    assert f":\n  keyfold {command}" in text.split("\nExample")[1]


@pytest.mark.parametrize("arguments, message", [
    ("pakc", "keyfold: unknown command 'pakc'; did you mean 'pack'?"),
    ("help stauts", "keyfold: unknown command 'stauts'; did you mean 'status'?"),
    ("queue improt", "keyfold queue: unknown command 'improt'; did you mean 'import'?"),
    ("version", "keyfold: unknown command 'version'; did you mean '--version'?"),
    ("pack a --dryrun", "keyfold pack: unknown option '--dryrun'; did you mean '--dry-run'?"),
    ("status --json=yes", "keyfold status: --json takes no value"),
    ("status --reids=redis://:secret@host", "unknown option '--reids'; did you mean '--redis'?"),
    ("status --redis:secret@host", "unknown option; did you mean '--redis'?"),
    ("status -asecret", "unknown option '-a'"),
    ("serve --listen redis://:secret@host", "--listen: a URL does not belong here"),
    ("redis://:secret@host status", "unknown command\n"),
    ("--redis=redis://:secret@host status", "The command comes first"),
])
def test_a_slip_gets_a_suggestion_and_no_password_is_repeated(keyfold, arguments, message):
    stderr = keyfold.run(None, *arguments.split(), status=2).stderr
    assert message in stderr and "secret" not in stderr


@pytest.mark.parametrize("arguments", [
    "", "nosuchcommand", "status --no-such-flag", "status surplus", "status --redis", "pack",
    "unpack", "pack a b", "pack a --rate fast", "pack a --rate -1", "pack a --max-rss lots",
    "pack a --exclude", "serve --listen 127.0.0.1:99999", "serve --listen 127.0.0.1:0 --threads 0",
    "serve --listen 127.0.0.1:0 --timeout soon",
])
def test_wrong_usage_exits_with_2(keyfold, arguments):
    tool = keyfold.start(None, *arguments.split()).wait(status=2, timeout=20)
    assert tool.stderr and not tool.stdout


def test_a_malformed_url_is_wrong_usage(keyfold, redis):
    for url in (f"http://{redis.address}", f"{redis.url}/first", "redis://127.0.0.1:99999"):
        assert keyfold.run(url, "status", status=2).stderr


@pytest.mark.parametrize("arguments", ["status", "verify", "pack *", "unpack *"])
def test_an_unreachable_server_exits_with_1(keyfold, arguments):
    address = f"127.0.0.1:{free_port()}"
    tool = keyfold.run(f"redis://{address}", *arguments.split(), json=True, timeout="300ms",
                       status=1)
    assert address in tool.json["error"] and address in tool.stderr


def test_a_port_in_use_exits_with_1(keyfold, redis, proxy):
    tool = keyfold.start(redis, "serve", listen=proxy.address).wait(status=1, timeout=20)
    assert proxy.address in tool.stderr


def test_flag_beats_file_beats_environment(keyfold, start_redis, config):
    by_flag, by_file, by_env = start_redis(), start_redis(), start_redis()
    env = {"KEYFOLD_REDIS": by_env.url}
    path = config(f"[keyfold]\nredis = {by_file.url}\n")
    assert node_reached(keyfold, env=env) == by_env.address
    assert node_reached(keyfold, env=env, config=path) == by_file.address
    assert node_reached(keyfold, env=env, redis=by_flag.url, config=path) == by_flag.address
    assert node_reached(keyfold, env=env, config=path, redis=by_flag.url) == by_flag.address


def test_serve_reads_its_settings_from_the_file(keyfold, redis, config):
    port = free_port()
    path = config(f"[keyfold]\nredis = {redis.url}\nlisten = 127.0.0.1:{port}\nthreads = 2\n"
                  "timeout = 1m\nmax_bulk = 2mb\nrepack_idle = 0s\nallow_unauthenticated = no\n")
    proxy = keyfold.serve(None, listen=None, config=path)
    assert proxy.port == port
    with proxy.client() as client:
        assert client("SET", "k", "v") == OK
    assert redis.call("GET", "k") == b"v"


@pytest.mark.parametrize("text", [
    pytest.param("[keyfold]\r\ntimeout = 5s\r\nredis = URL\r\n", id="crlf"),
    pytest.param("\ufeff[keyfold]\nredis = URL\n", id="bom"),
    pytest.param("[KeyFold]\nREDIS = URL\n", id="case"),
    pytest.param("[keyfold]\nredis=URL", id="no-final-newline"),
    pytest.param("; one\n# two\n\n[keyfold]\nredis = URL   ; three\n", id="comments"),
    pytest.param("    [keyfold]\n    timeout = 5s\n    redis = URL\n", id="indented"),
    pytest.param("[keyfold]\nredis = redis://${TEST_HOST}:${TEST_PORT}\n", id="environment"),
])
def test_file_syntax(keyfold, redis, config, text):
    env = {"TEST_HOST": "127.0.0.1", "TEST_PORT": str(redis.port)}
    path = config(text.replace("URL", redis.url))
    assert node_reached(keyfold, config=path, env=env) == redis.address


def test_a_long_line_is_read_whole(keyfold, start_redis, config):
    redis = start_redis(requirepass="p" * 400)
    assert node_reached(keyfold, config=config(f"[keyfold]\nredis = {redis.url}\n")
                        ) == redis.address


@pytest.mark.parametrize("line, named", [
    ("sentinel_password = ${KEYFOLD_TEST_UNSET}", "KEYFOLD_TEST_UNSET"),
    ("thraeds = 2", "thraeds"),
    ("timeout = soon", "timeout"),
    ("max_bulk = -1", "max_bulk"),
    ("[kefyold]\nthreads = 2", "kefyold"),
    ("no equals sign", "keyfold.ini:3"),
], ids=["unset-variable", "setting", "duration", "size", "section", "syntax"])
def test_a_mistake_in_the_file_is_named(keyfold, redis, config, line, named):
    path = config(f"[keyfold]\nredis = {redis.url}\n{line}\n")
    assert named in keyfold.run(None, "status", config=path, status=(1, 2)).stderr


def test_a_missing_file_is_named(keyfold, redis, tmp_path):
    path = tmp_path / "absent.ini"
    assert str(path) in keyfold.run(redis, "status", config=path, status=(1, 2)).stderr
