// Usage: node driver.js CONTENDER HOST PORT
// Each line of input is [TASK, ARGUMENT...] in JSON, and is answered by a line. Jobs go by number,
// so that one task can find those of another.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { CONTENDERS, payloadOf } from "./contenders.js";

// Bulk work comes from this many connections, each with one batch in flight.
const PRODUCERS = 16;
const BATCH = 250;

const [name, host, port] = process.argv.slice(2);
const connect = () => CONTENDERS[name]({ host, port: Number(port) });
const producers = Array.from({ length: PRODUCERS }, connect);
const [contender] = producers;

function idOf(number) {
  const hex = createHash("md5").update(String(number)).digest("hex");
  return hex.replace(/(.{8})(.{4}).(.{3}).(.{3})/, "$1-$2-4$3-a$4-");
}

const range = (first, end) => Array.from({ length: end - first }, (_, index) => first + index);

// Jobs that fall due at random, within `span` ms from `wait` ms on.
function jobsOf(numbers, wait, span) {
  const start = Date.now() + wait;
  const time = () => start + Math.floor(Math.random() * span);
  return numbers.map((number) => ({ id: idOf(number), at: time() }));
}

const secondsSince = (start) => (performance.now() - start) / 1000;

// Starts workers that expect each of `ids` once. `finished` resolves at the last acknowledgement.
function receive(ids, observe = () => {}) {
  const expected = new Set(ids);
  let left = expected.size;
  let stop;
  const finished = new Promise((resolve) => {
    stop = contender.work((id, payload) => {
      observe(id);
      assert(expected.delete(id) && payload === payloadOf(id), "a wrong or repeated job");
    }, (count) => (left -= count) === 0 && resolve());
  });
  return { finished, stop };
}

const TASKS = {
  size: () => contender.size(),

  // Applies a method of the contender to a range of jobs, and returns the seconds it took.
  async bulk(method, first, end, wait, span) {
    const jobs = jobsOf(range(first, end), wait, span);
    const start = performance.now();
    let next = 0;
    await Promise.all(producers.map(async (producer) => {
      while (next < jobs.length) await producer[method](jobs.slice(next, (next += BATCH)));
    }));
    return secondsSince(start);
  },

  // The same for some jobs, with a round trip for each.
  async singly(method, numbers, wait, span) {
    const jobs = jobsOf(numbers, wait, span);
    const start = performance.now();
    for (const job of jobs) await contender[method]([job]);
    return secondsSince(start);
  },

  // Claims and acknowledges a range of jobs, and returns the seconds it took.
  async drain(first, end) {
    const workers = receive(range(first, end).map(idOf));
    const start = performance.now();
    await workers.finished;
    const seconds = secondsSince(start);
    await workers.stop();
    return seconds;
  },

  // A job falls due each millisecond, and is scheduled about `lead` ms before, while workers wait.
  // Returns how many ms late each reached its handler.
  async lateness(count, lead) {
    const [step, ids, due, late] = [10, range(0, count).map(idOf), new Map(), []];
    const workers = receive(ids, (id) => late.push(Date.now() - due.get(id)));
    const start = Date.now() + lead;
    ids.forEach((id, index) => due.set(id, start + lead + index));
    for (let first = 0; first < count; first += step) {
      if (Date.now() < start + first) await sleep(start + first - Date.now());
      const jobs = ids.slice(first, first + step).map((id) => ({ id, at: due.get(id) }));
      await contender.schedule(jobs);
    }
    await workers.finished;
    await workers.stop();
    return late;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [task, ...args] = JSON.parse(line);
  console.log(JSON.stringify(await TASKS[task](...args)));
}
process.exit();
