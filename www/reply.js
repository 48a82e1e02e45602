// Streams one reply and describes its speed. `npm start -- --prompt` uses this too.

/** @typedef {Awaited<ReturnType<typeof streamReply>>} Reply */

/**
 * @param {import('holdfast').LanguageModel} model
 * @param {import('holdfast').ChatCompletionRequest} request
 * @param {{ onText(text: string): unknown, onReasoning?(text: string): unknown, signal?: AbortSignal }} options
 */
export async function streamReply(model, request, { onText, onReasoning, signal }) {
  let timings, finishReason;
  for await (const chunk of await model.chat.completions.create({ ...request, stream: true }, { signal })) {
    const [{ delta, finish_reason }] = chunk.choices;
    [timings, finishReason] = [chunk.timings, finish_reason];
    if (delta.reasoning_content) onReasoning?.(delta.reasoning_content);
    if (delta.content) onText(delta.content);
  }
  if (!timings) throw new Error('expected timings in the last chunk');
  return { timings, finishReason, promptTokens: timings.cache_n + timings.prompt_n };
}

/** @param {Reply} reply */
export function describeSpeed({ timings, finishReason }) {
  const { predicted_n: tokens, predicted_per_second: rate, prompt_ms: firstMs } = timings;
  const parts = [`${tokens} ${tokens === 1 ? 'token' : 'tokens'}`];
  if (finishReason === 'length') parts[0] += ' (cut off at the limit)';
  if (rate > 0) parts.push(`${rate.toFixed(1)} tokens/s`);
  parts.push(`first token after ${(firstMs / 1000).toFixed(2)} s`);
  return parts.join(', ');
}
