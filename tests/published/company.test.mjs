// Real SmolLM2 on a real GPU: neither company, drafts nor a lost device change a reply.
import assert from 'node:assert/strict';
import { SMOLLM2, browserTest } from '../support/browser.mjs';

for (const [tier, quantize] of [['shipping'], ['baseline'], ['shipping', 'q8']]) {
  browserTest(`50 seeded replies on the ${tier} kernels${quantize ? ', with integers' : ''}`, async (page) => {
    const { alone, together, disturbed, struck, kernels } = await page.evaluate(
      async ([source, tier, quantize]) => {
        const { offerIntegerDots, useTier } = await import('/support/adapter.js');
        const devices = useTier(tier);
        const kernels = offerIntegerDots('floats');
        const { allAtOnce, mixedRequests, oneByOne, untilStepsAtMost } = await import('/support/company.js');
        const { destroyAt } = await import('/support/model-loss.js');
        const load = (options) => holdfast.loadLanguageModel(source, { cache: false, quantize, ...options });
        const requests = mixedRequests(50, 100);
        const alone = await oneByOne(await load({ parallel: 1, speculate: false }), requests);
        const model = await load();
        const together = await untilStepsAtMost(1000, () => allAtOnce(model, requests));
        const plan = destroyAt('late', devices);
        return { alone, together, disturbed: await allAtOnce(model, requests), struck: plan.struck, kernels };
      },
      [SMOLLM2, tier, quantize],
    );
    const differing = (choices) =>
      [...choices.keys()].filter((seed) => JSON.stringify(choices[seed]) !== JSON.stringify(alone[seed]));
    assert.equal(kernels.includes('matvec_integer'), Boolean(quantize), `kernels: ${[...new Set(kernels)]}`);
    assert.ok(new Set(alone.map(({ message }) => message.content)).size >= 40);
    assert.deepEqual([differing(together), differing(disturbed), struck], [[], [], true]);
  });
}
