// How long a page's tasks take.
import { once } from 'node:events';

/** The tasks of the page's main thread while `action` runs in it: the milliseconds of CPU and of the clock. */
export async function traceTasks(page, action, argument) {
  const session = await page.context().newCDPSession(page);
  const events = [];
  session.on('Tracing.dataCollected', ({ value }) => events.push(...value));
  await session.send('Tracing.start', { traceConfig: { includedCategories: ['toplevel', 'blink.user_timing'] } });
  await page.evaluate(() => void performance.mark('the page'));
  const result = await page.evaluate(action, argument);
  await Promise.all([once(session, 'Tracing.tracingComplete'), session.send('Tracing.end')]);
  const { pid, tid, ts } = events.find(({ name }) => name === 'the page');
  const tasks = events.filter((event) => event.pid === pid && event.tid === tid && event.ts > ts && event.tdur);
  const longest = (key) => tasks.reduce((most, task) => Math.max(most, task[key] / 1000), 0);
  return { result, cpu: longest('tdur'), clock: longest('dur') };
}
