"""The worker of the event-and-backup recipe: when a key expires, it saves the key's backup copy.

It is as good as the recipe allows. One thread only takes events, so that Redis never cuts it off
for falling behind, and the other saves all that are waiting with one statement.

    listener.py REDIS_PORT DATABASE_URL
"""

import queue
import sys
import threading

import psycopg2

from harness import Client

PREFIX = b"object:"
BACKUP = b"backup:"
CHANNEL = "__keyevent@0__:expired"
BATCH = 4096

UPSERT = ("INSERT INTO objects SELECT * FROM unnest(%s::text[], %s::bytea[])"
          " ON CONFLICT (id) DO UPDATE SET value = excluded.value")


def listen(port: int, expired: queue.SimpleQueue) -> None:
    with Client(port, timeout=3600) as events:
        events.must("SUBSCRIBE", CHANNEL)
        while True:
            if (key := events.read()[2]).startswith(PREFIX):
                expired.put(key)


def main(port: int, database_url: str) -> None:
    expired: queue.SimpleQueue = queue.SimpleQueue()
    connection = psycopg2.connect(database_url, sslmode="disable", gssencmode="disable")
    connection.autocommit = True
    threading.Thread(target=listen, args=(port, expired), daemon=True).start()
    with Client(port) as redis, connection.cursor() as cursor:
        while True:
            keys = [expired.get()]
            keys += [expired.get() for _ in range(min(expired.qsize(), BATCH - 1))]
            backups = [BACKUP + key for key in keys]
            ids = [key.removeprefix(PREFIX).decode() for key in keys]
            cursor.execute(UPSERT, (ids, redis.must("MGET", *backups)))
            redis.must("DEL", *backups)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
