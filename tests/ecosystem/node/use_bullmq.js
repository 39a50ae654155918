const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const { hostname, port } = new URL(process.env.KV_URL);
const options = { connection: { host: hostname, port: Number(port) } };

async function perform(job) {
  if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("try again");
  if (job.name === "total") {
    return Object.values(await job.getChildrenValues()).reduce((sum, value) => sum + value);
  }
  await job.updateProgress(50);
  return job.data.number ** 2;
}

async function main() {
  const queue = new Queue("work", options);
  const events = new QueueEvents("work", options);
  const flows = new FlowProducer(options);
  const worker = new Worker("work", perform, { ...options, concurrency: 4 });
  await events.waitUntilReady();

  const children = [1, 2, 3].map((number) => ({ name: "square", queueName: "work", data: { number } }));
  const jobs = [
    await queue.add("square", { number: 7 }),
    await queue.add("square", { number: 3 }, { delay: 100, priority: 2 }),
    await queue.add("flaky", { number: 5 }, { attempts: 2, backoff: { type: "fixed", delay: 10 } }),
    (await flows.add({ name: "total", queueName: "work", children })).job,
  ];
  const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events, 60000)));
  const counts = await queue.getJobCounts("completed", "failed", "waiting");
  await worker.close();
  await queue.obliterate();
  await Promise.all([queue, events, flows].map((each) => each.close()));
  console.log(JSON.stringify({ results, counts }));
}

main();
