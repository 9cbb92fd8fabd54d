"""Schedules push messages, and cancels them.

    push_scheduler.py schedule ID SECONDS DEVICE TEXT
    push_scheduler.py cancel ID
"""

import json
import os
import sys

import redis

client = redis.Redis.from_url(os.environ.get("KEYFOLD_URL", "redis://127.0.0.1:6380"))


def schedule(message_id: str, seconds: float, device: str, text: str) -> str:
    payload = json.dumps({"device": device, "text": text})
    reply = client.execute_command(
        "KF.SCHEDULE", "push", message_id, "IN", round(seconds * 1000), payload)
    return {1: "scheduled", 0: "replaced", -1: "too late"}[reply]


def cancel(message_id: str) -> str:
    reply = client.execute_command("KF.CANCEL", "push", message_id)
    return {1: "cancelled", 0: "not waiting", -1: "too late"}[reply]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["schedule", message_id, seconds, device, text]:
            print(schedule(message_id, float(seconds), device, text))
        case ["cancel", message_id]:
            print(cancel(message_id))
        case _:
            sys.exit(__doc__)
