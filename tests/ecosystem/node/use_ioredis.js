const { once } = require("node:events");
const Redis = require("ioredis");

async function main() {
  const redis = new Redis(process.env.KV_URL);
  const worker = redis.duplicate();
  const listener = redis.duplicate();
  redis.defineCommand("enqueue", {
    numberOfKeys: 1,
    lua: "return redis.call('RPUSH', KEYS[1], cjson.encode({number = tonumber(ARGV[1])}))",
  });
  await listener.subscribe("done");
  const announced = once(listener, "message");

  const taken = worker.blpop("jobs", 60);
  await redis.enqueue("jobs", 7);
  const { number } = JSON.parse((await taken)[1]);
  await worker.multi().hset("results", number, number ** 2).publish("done", number).exec();

  const message = await announced;
  const results = await redis.hgetall("results");
  await Promise.all([redis, worker, listener].map((each) => each.quit()));
  console.log(JSON.stringify({ message, results }));
}

main();
