// Sends push messages as they fall due. Run as many as you like, and kill them at any time.
// Needs `npm install ioredis`.

import Redis from "ioredis";

const client = new Redis(process.env.KEYFOLD_URL ?? "redis://127.0.0.1:6380");

// Call your push service here. A message can come twice, so pass its id along.
async function send(id, { device, text }) {
  console.log(`${id} to ${device}: ${text}`);
}

async function handle([id, payload, receipt, attempt]) {
  try {
    await send(id, JSON.parse(payload));
  } catch (error) {
    console.error(`${id} failed on attempt ${attempt}: ${error.message}`);
    return client.call("KF.RETRY", "push", receipt);
  }
  return client.call("KF.ACK", "push", receipt);
}

for (;;) {
  // Claim no more than can be sent within the lease.
  const jobs = await client.call("KF.CLAIM", "push", "COUNT", 100, "LEASE", 30_000, "BLOCK", 2000);
  await Promise.all(jobs.map(handle));
}
