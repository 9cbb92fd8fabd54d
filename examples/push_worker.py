"""Sends push messages as they fall due. Run as many as you like, and kill them at any time."""

import json
import os
import sys

import redis

client = redis.Redis.from_url(os.environ.get("KEYFOLD_URL", "redis://127.0.0.1:6380"),
                              decode_responses=True)


def send(message_id: str, message: dict[str, str]) -> None:
    """Call your push service here. A message can come twice, so pass its id along."""
    print(f"{message_id} to {message['device']}: {message['text']}", flush=True)


while True:
    # Claim no more than can be sent within the lease.
    jobs = client.execute_command("KF.CLAIM", "push", "COUNT", 100, "LEASE", 30_000, "BLOCK", 2000)
    for message_id, payload, receipt, attempt in jobs:
        try:
            send(message_id, json.loads(payload))
        except Exception as error:
            print(f"{message_id} failed on attempt {attempt}: {error}", file=sys.stderr)
            client.execute_command("KF.RETRY", "push", receipt)
        else:
            client.execute_command("KF.ACK", "push", receipt)
