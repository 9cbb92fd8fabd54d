// Usage: node node-redis.js standalone|cluster PORT...
// Expects "seed:0" to "seed:99" to hold their numbers. Runs once for each line of input.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { createClient, createCluster, defineScript } from "redis";

const [mode, ...ports] = process.argv.slice(2);
const rootNodes = ports.map((port) => ({ url: `redis://127.0.0.1:${port}` }));

const scripts = {
  add: defineScript({
    NUMBER_OF_KEYS: 1,
    SCRIPT: "return redis.call('INCRBY', KEYS[1], ARGV[1])",
    parseCommand(parser, key, amount) {
      parser.pushKey(key);
      parser.push(String(amount));
    },
  }),
};

async function connect() {
  const client = mode === "cluster"
    ? createCluster({ rootNodes, scripts })
    : createClient({ ...rootNodes[0], scripts });
  await client.connect();
  return client;
}

async function exercise(client, tag) {
  const key = (name) => `{${tag}}${name}`;
  const numbers = [...Array(100).keys()].map(String);
  assert.deepEqual(await Promise.all(numbers.map((n) => client.get(`seed:${n}`))), numbers);

  const options = { expiration: { type: "EX", value: 1000 }, condition: "NX" };
  assert.equal(await client.set(key("n"), "1", options), "OK");
  assert.ok((await client.ttl(key("n"))) > 900);
  assert.deepEqual(await client.mGet([key("n"), key("absent")]), ["1", null]);
  assert.deepEqual(await client.multi().incr(key("n")).get(key("n")).exec(), [2, "2"]);
  await assert.rejects(client.lPush(key("n"), "x"), /WRONGTYPE/);
  await client.hSet(key("hash"), { field: "value" });
  assert.deepEqual({ ...(await client.hGetAll(key("hash"))) }, { field: "value" });

  await client.set(key("scripted"), "40");
  assert.deepEqual([await client.add(key("scripted"), 1), await client.add(key("scripted"), 1)],
    [41, 42]);

  const primary = mode === "cluster" ? await client.nodeClient(client.masters[0]) : client;
  const found = new Set();
  for await (const page of primary.scanIterator({ MATCH: "seed:*", COUNT: 500 })) {
    page.forEach((name) => found.add(name));
  }
  assert.equal(found.size, 100);
}

async function exerciseWaiting(client) {
  const other = await connect();
  const popped = other.blPop("jobs", 0);
  await client.rPush("jobs", "first");
  assert.deepEqual({ ...(await popped) }, { key: "jobs", element: "first" });

  let deliver;
  const message = new Promise((resolve) => { deliver = resolve; });
  await other.subscribe("news", deliver);
  await client.publish("news", "hello");
  assert.equal(await message, "hello");
  other.destroy();
}

const client = await connect();
await exerciseWaiting(client);
for await (const tag of createInterface({ input: process.stdin })) {
  await exercise(client, tag);
  console.log(tag);
}
client.destroy();
