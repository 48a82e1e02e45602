// Real SmolVLM against transformers, on a real GPU and on the CPU.
import { VISION_MODEL } from '../../scripts/lib/project.mjs';
import { assertAgrees } from '../support/agreement.mjs';
import { browserTest } from '../support/browser.mjs';
import { chatsOf } from '../support/vision.mjs';

for (const tier of ['shipping', 'baseline']) {
  browserTest(`SmolVLM describes a picture as transformers does, on the ${tier} kernels`, async (page, { t }) => {
    const settings = { tier, options: { cache: false } };
    t.diagnostic(
      `largest difference: ${await assertAgrees(page, `/models/${VISION_MODEL}`, chatsOf('real'), settings)}`,
    );
  });
}

browserTest('it does on the CPU too', { isolated: true }, async (page, { t }) => {
  const settings = { options: { cache: false, backend: 'cpu' } };
  t.diagnostic(`largest difference: ${await assertAgrees(page, `/models/${VISION_MODEL}`, chatsOf('real'), settings)}`);
});
