// Schedules push messages, and cancels them. Needs `npm install ioredis`.

import Redis from "ioredis";

const client = new Redis(process.env.KEYFOLD_URL ?? "redis://127.0.0.1:6380");

async function schedule(id, seconds, device, text) {
  const payload = JSON.stringify({ device, text });
  const wait = Math.round(seconds * 1000);
  const reply = await client.call("KF.SCHEDULE", "push", id, "IN", wait, payload);
  return { 1: "scheduled", 0: "replaced", "-1": "too late" }[reply];
}

async function cancel(id) {
  const reply = await client.call("KF.CANCEL", "push", id);
  return { 1: "cancelled", 0: "not waiting", "-1": "too late" }[reply];
}

const [verb, ...args] = process.argv.slice(2);
if (verb === "schedule" && args.length === 4) {
  console.log(await schedule(...args));
} else if (verb === "cancel" && args.length === 1) {
  console.log(await cancel(...args));
} else {
  console.error("usage: push_scheduler.mjs schedule ID SECONDS DEVICE TEXT | cancel ID");
  process.exitCode = 1;
}
client.disconnect();
