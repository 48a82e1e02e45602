// The `backend` option, and what an app sees of the CPU back end.
/* global load, workers */
import assert from 'node:assert/strict';
import { assertAgrees } from '../support/agreement.mjs';
import { SMOLLM2, TINY_LLAMA, browserTest, expectedCases, openBlank } from '../support/browser.mjs';
import { generatedLlama } from '../support/checkpoints.mjs';
import { Hub, MODEL } from '../support/hub.mjs';
import { traceTasks } from '../support/tasks.mjs';

const CHAT = expectedCases('llama').filter(({ name }) => name === 'chat');

/** A test whose page has `load(options, source)`, and in `workers` those that are alive. It claims four processors. */
function cpuTest(name, options, body) {
  browserTest(name, options, async (page, context) => {
    await page.evaluate((tiny) => {
      Object.defineProperty(navigator, 'hardwareConcurrency', { value: 4 });
      globalThis.workers = new Set();
      globalThis.Worker = class extends Worker {
        constructor(...parameters) {
          super(...parameters);
          workers.add(this);
        }
        terminate() {
          workers.delete(this);
          super.terminate();
        }
      };
      globalThis.load = (options, source = tiny) =>
        holdfast.loadLanguageModel(source, { backend: 'cpu', cache: false, ...options });
    }, TINY_LLAMA);
    await body(page, context);
  });
}

browserTest("'auto' takes the CPU where there is no GPU, and a GPU app never fetches it", async (page, { url }) => {
  const fetched = [];
  page.on('request', (request) => fetched.push(request.url()));
  const usesCpu = async (adapter, backend) => {
    await openBlank(page, url);
    await page.evaluate(
      async ([adapter, source, backend]) => {
        (await import('/support/adapter.js')).compileNothing();
        Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { value: adapter === 'software' });
        if (adapter === 'none') GPU.prototype.requestAdapter = async () => null;
        if (adapter === 'no WebGPU') delete Navigator.prototype.gpu;
        (await holdfast.loadLanguageModel(source, { backend })).dispose();
      },
      [adapter, TINY_LLAMA, backend],
    );
    return fetched.splice(0).some((address) => /\/cpu[-\w]*\.wasm|\/cpu\/device/.test(address));
  };
  const found = [];
  for (const adapter of ['hardware', 'software', 'none', 'no WebGPU']) found.push(await usesCpu(adapter, 'auto'));
  found.push(await usesCpu('software', undefined), await usesCpu('hardware', 'cpu'));
  assert.deepEqual(found, [false, true, true, true, false, true]);
});

cpuTest('what cannot run is refused by its cause', {}, async (page, { mounts }) => {
  mounts.gone = (_request, response) => response.writeHead(404).end();
  const errors = await page.evaluate(async () => {
    const runtime = await holdfast.createRuntime();
    delete Navigator.prototype.gpu;
    const image = (backend) => holdfast.loadImageModel('/fixtures/models/klein', { backend });
    const loads = [{ backend: 'wasm' }, { runtime }, { backend: undefined }, { memoryBudget: 1e5 }];
    const all = [...loads.map((options) => () => load(options)), () => image('cpu'), () => image('auto'), image];
    return (await Promise.all(all.map(failure))).map(({ code, message }) => `${code}: ${message}`);
  });
  [
    /^invalid-argument: backend: .*webgpu.*cpu.*auto.*wasm/,
    /^invalid-argument: expected either runtime or backend: 'cpu'/,
    /^webgpu-unavailable: .*backend: 'auto' or 'cpu'/,
    /^out-of-memory: .* of memory, but .* of the memoryBudget/,
    /^unsupported-model: image models need WebGPU/,
    /^unsupported-model: image models need WebGPU/,
    /^webgpu-unavailable: (?!.*backend)/,
  ].forEach((pattern, index) => assert.match(errors[index], pattern));
});

cpuTest("a model that wasm's memory cannot hold is refused before its download", {}, async (page, { t }) => {
  for (const [layers, advice] of [[600, /quantize: 'q8'.*fits/], [1000, /quantize: 'q4'.*fits/]]) {
    const hub = await Hub.start(t, generatedLlama({ layers }));
    const { code, message } = await page.evaluate(([id, hub]) => failure(() => load({ hub }, id)), [MODEL, hub.url]);
    assert.match(`${code}: ${message}`, /^out-of-memory: .* of wasm's memory are left/);
    assert.match(message, advice);
    assert.ok(hub.sent < 10e6, `${hub.sent} bytes were sent`);
  }
});

for (const isolated of [false, true]) {
  cpuTest(isolated ? 'an isolated page has helpers' : 'any other page has none', { isolated }, async (page) => {
    const counts = await page.evaluate(async () => {
      const model = await load();
      const counts = [workers.size];
      model.dispose();
      await failure(() => load({ memoryBudget: 1 }));
      // This load is aborted while its device starts.
      const [{ CpuDevice }, controller] = [await import('/holdfast/cpu/device.js'), new AbortController()];
      const { start } = CpuDevice;
      let started;
      CpuDevice.start = () => (started = new Promise((resolve) => setTimeout(resolve)).then(() => {
        controller.abort();
        return start();
      }));
      await failure(() => load({ signal: controller.signal }));
      await started;
      CpuDevice.start = start;
      return [...counts, workers.size];
    });
    assert.deepEqual(counts, [isolated ? 3 : 0, 0]);
    await assertAgrees(page, TINY_LLAMA, CHAT, { options: { backend: 'cpu', worker: true } });
  });
}

cpuTest('a helper that traps fails its model, and one that is refused does not', { isolated: true }, async (page) => {
  const { errors, alive } = await page.evaluate(async () => {
    const model = await load();
    const ask = () => failure(() => model.completions.create({ prompt: [5], max_tokens: 900, ignore_eos: true }));
    const asking = ask();
    [...workers][0].onmessage({ data: 'RuntimeError: unreachable' });
    return { errors: [await asking, await ask()], alive: workers.size };
  });
  for (const { code, message } of errors) assert.match(`${code}: ${message}`, /^internal: the CPU .*unreachable/);
  assert.equal(alive, 0);
  await page.evaluate(() => {
    const policy = { httpEquiv: 'Content-Security-Policy', content: "worker-src 'none'" };
    document.head.append(Object.assign(document.createElement('meta'), policy));
  });
  await assertAgrees(page, TINY_LLAMA, CHAT, { options: { backend: 'cpu', cache: false } });
});

cpuTest('neither company, drafts nor history changes a reply', { isolated: true }, async (page) => {
  for (const name of ['models/llama', 'gguf/mixed.gguf', 'models/qwen3_5_text', 'models/gemma4_text']) {
    const source = `/fixtures/${name}`;
    const { alone, together, reused } = await page.evaluate(async (source) => {
      const ids = (length, seed) => Array.from({ length }, (_, index) => 70 + ((index * index + seed * 37) % 200));
      const prompts = [ids(150, 0), ids(160, 0), ids(150, 0).with(90, 5), ...[1, 3, 20, 66, 67, 70].map(ids), [70, 71]];
      const requests = prompts.map((prompt, seed) => ({ prompt, seed, max_tokens: 20, logprobs: 2, ignore_eos: true }));
      Object.assign(requests.at(-1), { max_tokens: 90, logit_bias: { 70: 100, 71: 97 } });
      const [model, alone] = [await load({}, source), []];
      for (const request of requests) {
        const cold = await load({ parallel: 1, speculate: false }, source);
        alone.push((await cold.completions.create(request)).choices);
        cold.dispose();
      }
      const replies = await Promise.all(requests.map((request) => model.completions.create(request)));
      model.dispose();
      const reused = replies.map(({ usage }) => usage.prompt_tokens_details.cached_tokens);
      return { alone, together: replies.map(({ choices }) => choices), reused };
    }, source);
    assert.deepEqual(together, alone, source);
    assert.ok(reused[1] >= 134, `${source} reused ${reused}`);
  }
});

cpuTest('in the page it leaves time to paint, and stops soon after an abort or a disposal', {}, async (page, { t }) => {
  await page.evaluate(async (source) => void (globalThis.model = await load({}, source)), SMOLLM2);
  const work = async () => {
    let frames = 0;
    (function paint() {
      frames++;
      requestAnimationFrame(paint);
    })();
    const prompt = (first) => Array.from({ length: 3000 }, (_, index) => first + index);
    const stopped = async (first, stop) => {
      const controller = new AbortController();
      const reply = failure(() => model.completions.create({ prompt: prompt(first) }, controller));
      for (const end = frames + 30; frames < end; ) await new Promise(requestAnimationFrame);
      const before = frames;
      stop(controller);
      const { name, code } = await reply;
      return [typeof code === 'string' ? code : name, frames - before];
    };
    const aborted = await stopped(100, (controller) => controller.abort());
    const { choices } = await model.completions.create({ prompt: 'One, two,', max_tokens: 1, temperature: 0 });
    return [aborted, choices[0].text, await stopped(200, () => model.dispose())];
  };
  const { result, cpu } = await traceTasks(page, work);
  t.diagnostic(`the longest task took ${cpu} ms of CPU`);
  assert.deepEqual(result, [['AbortError', 0], ' three', ['disposed', 0]]);
  assert.ok(cpu <= 50);
});
