// Publishes one payment, and retries without doubling it. With `sidecar dev` running: node send.mjs
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const PRODUCER_URL = process.env.PRODUCER_URL ?? "http://127.0.0.1:8082/producers";
const ATTEMPT_MS = 30_000; // above the sidecar's delivery timeout
const GIVE_UP_MS = 300_000; // below the time for which it keeps a key

/** Nothing was written. Fix the request. */
class Refused extends Error {}

/** The records may be written. Send them again only with the same key and body. */
class Unconfirmed extends Error {}

async function publish(topic, key, body) {
  const deadline = performance.now() + GIVE_UP_MS;
  let inDoubt = false;
  for (let backoff = 200; ; backoff = Math.min(backoff * 2, 10_000)) {
    const { status, retryAfter, answer } = await post(topic, key, body);
    if (status === 200 || status === 202) return answer; // 202: on the sidecar's disk, for a spooled topic
    const passing = [0, 408, 429].includes(status) || status >= 500;
    inDoubt ||= status === 0 || status >= 500; // a later refusal does not undo this attempt
    const pause = (Number(retryAfter) || 0) * 1000 + (backoff * (1 + Math.random())) / 2;
    const problem = `${status || "no answer"}: ${answer}`;
    if (!passing || performance.now() + pause > deadline) {
      throw inDoubt ? new Unconfirmed(`may be written, with key ${key}: ${problem}`) : new Refused(problem);
    }
    console.error(`retrying after ${problem}`);
    await sleep(pause);
  }
}

async function post(topic, key, body) {
  try {
    const reply = await fetch(`${PRODUCER_URL}/${topic}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "Idempotency-Key": key },
      body,
      redirect: "manual", // it would be followed with a GET, whose 200 would pass for success
      signal: AbortSignal.timeout(ATTEMPT_MS),
    });
    return { status: reply.status, retryAfter: reply.headers.get("Retry-After"), answer: await reply.text() };
  } catch (error) {
    return { status: 0, answer: String(error.cause ?? error) };
  }
}

function exact(name, value) {
  if (typeof value === "bigint") return String(value); // the sidecar takes a long in quotes
  const original = this[name]; // `value` has been through toJSON
  if ((typeof original === "number" || original instanceof Date) && !Number.isFinite(+original)) {
    throw new RangeError(`${name} is ${original}, which JSON.stringify would send as null`);
  }
  return value;
}

const payment = {
  id: 9007199254740993n, // without the n it is rounded to ...992, which no one downstream can tell
  paid: new Date(),
  amount: "19.99", // text, since as numbers 0.1 + 0.2 is 0.30000000000000004
  captured: false, // undefined would be left out, and become the schema's default: true
  tags: [],
};
const request = {
  valueSchemaVersion: 1,
  bytesEncoding: "base64", // also says that a string for a decimal is its digits
  records: [{ key: "alice", value: payment }],
};
console.log(await publish(process.argv[2] ?? "payments", randomUUID(), JSON.stringify(request, exact)));
