// Usage: node ioredis.js standalone|cluster PORT...
// Expects "seed:0" to "seed:99" to hold their numbers. Runs once for each line of input.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createInterface } from "node:readline";
import Redis, { Cluster } from "ioredis";

const [mode, ...ports] = process.argv.slice(2);
const nodes = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));

async function connect() {
  const client = mode === "cluster" ? new Cluster(nodes) : new Redis(nodes[0]);
  await once(client, "ready");
  return client;
}

async function exercise(client, tag) {
  const key = (name) => `{${tag}}${name}`;
  const numbers = [...Array(100).keys()].map(String);
  assert.deepEqual(await Promise.all(numbers.map((n) => client.get(`seed:${n}`))), numbers);

  assert.equal(await client.set(key("n"), 1, "EX", 1000, "NX"), "OK");
  assert.ok((await client.ttl(key("n"))) > 900);
  await client.set(key("binary"), Buffer.from([0, 255]));
  assert.deepEqual(await client.getBuffer(key("binary")), Buffer.from([0, 255]));
  assert.deepEqual(await client.pipeline().incr(key("n")).get(key("absent")).exec(),
    [[null, 2], [null, null]]);
  assert.deepEqual(await client.multi().incr(key("n")).get(key("n")).exec(),
    [[null, 3], [null, "3"]]);
  await assert.rejects(client.lpush(key("n"), "x"), /WRONGTYPE/);

  await client.set(key("scripted"), 40);
  assert.deepEqual([await client.add(key("scripted"), 1), await client.add(key("scripted"), 1)],
    [41, 42]);

  const primary = mode === "cluster" ? client.nodes("master")[0] : client;
  const pages = await primary.scanStream({ match: "seed:*", count: 500 }).toArray();
  assert.equal(new Set(pages.flat()).size, 100);
}

async function exerciseWaiting(client) {
  const other = await connect();
  const popped = other.blpop("jobs", 0);
  await client.rpush("jobs", "first");
  assert.deepEqual(await popped, ["jobs", "first"]);

  await other.subscribe("news");
  const message = once(other, "message");
  await client.publish("news", "hello");
  assert.deepEqual(await message, ["news", "hello"]);
  other.disconnect();
}

const client = await connect();
client.defineCommand("add", {
  numberOfKeys: 1,
  lua: "return redis.call('INCRBY', KEYS[1], ARGV[1])",
});
await exerciseWaiting(client);
for await (const tag of createInterface({ input: process.stdin })) {
  await exercise(client, tag);
  console.log(tag);
}
client.disconnect();
