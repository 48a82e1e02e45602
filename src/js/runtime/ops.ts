// The models' kernels, as single operations.

import { invalidArgument } from '../arguments.js';
import type { Bridge } from './bridge.js';
import { Tensor } from './tensor.js';
import { Unwrapped } from '../unwrapped.js';

/** Options of `Ops.rope`. */
export interface RopeOptions {
  /** The position of the first token. Default 0. */
  position?: number;
  /** The base of the frequencies. Default 10000. */
  theta?: number;
  /** Whether neighbouring dimensions rotate together, as in GPT-J. By default the two halves do, as in Llama. */
  interleaved?: boolean;
  /** How many of each head's first dimensions rotate. Default all. */
  rotaryDim?: number;
}

/** Options of `Ops.attention`. */
export interface AttentionOptions {
  /** Whether a query sees only its own key and earlier ones. The last query belongs to the last key. */
  causal?: boolean;
  /** With `causal`, the most keys that a query sees. */
  window?: number;
  /** The factor of the scores. Default `1 / Math.sqrt(headDim)`. */
  scale?: number;
}

/**
 * Transformer operations on GPU tensors of `bfloat16`, `float16` or `float32`, in any mix. Each checks its operands,
 * computes in f32, and returns at once a new tensor in the current scope, with the dtype of its first operand.
 */
export class Ops extends Unwrapped {
  readonly #bridge: Bridge;

  /** @internal */
  constructor(bridge: Bridge) {
    super();
    this.#bridge = bridge;
  }

  /** `x [..., in]` times the transpose of `weight [out, in]`, plus `bias [out]`, as in PyTorch. */
  linear(x: Tensor, weight: Tensor, bias?: Tensor | null): Tensor {
    const tickets = this.#tickets('linear', { x, weight });
    return this.#result(this.#bridge.handle.linear(tickets.x, tickets.weight, this.#bias('linear', bias)));
  }

  /** The rows of `table [count, width]` at `ids`, of `int32` or `uint32`. An id outside the table gives zeros. */
  embedding(table: Tensor, ids: Tensor): Tensor {
    const tickets = this.#tickets('embedding', { table, ids });
    return this.#result(this.#bridge.handle.embedding(tickets.table, tickets.ids));
  }

  /** `x / sqrt(mean(x²) + eps) * weight`, over the last axis. */
  rmsNorm(x: Tensor, weight: Tensor, eps: number): Tensor {
    const tickets = this.#tickets('rmsNorm', { x, weight });
    return this.#result(this.#bridge.handle.norm(tickets.x, tickets.weight, undefined, eps, false));
  }

  /** `(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis. */
  layerNorm(x: Tensor, weight: Tensor, bias: Tensor | null | undefined, eps: number): Tensor {
    const tickets = this.#tickets('layerNorm', { x, weight });
    return this.#result(this.#bridge.handle.norm(tickets.x, tickets.weight, this.#bias('layerNorm', bias), eps, true));
  }

  /** Rotary position embedding of `x [tokens, heads, headDim]`. */
  rope(x: Tensor, options: RopeOptions = {}): Tensor {
    return this.#result(this.#bridge.handle.rope(this.#tickets('rope', { x }).x, checked('rope', options)));
  }

  /** Scaled dot-product attention of `q [queries, heads, headDim]` over `k` and `v [keys, kvHeads, headDim]`. */
  attention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}): Tensor {
    const tickets = this.#tickets('attention', { q, k, v });
    return this.#result(this.#bridge.handle.attention(tickets.q, tickets.k, tickets.v, checked('attention', options)));
  }

  /** The softmax over the last axis. */
  softmax(x: Tensor): Tensor {
    return this.#result(this.#bridge.handle.softmax(this.#tickets('softmax', { x }).x));
  }

  /** `x * sigmoid(x)`. */
  silu(x: Tensor): Tensor {
    return this.#activate('silu', x, {});
  }

  /** The Gaussian error linear unit, exact or by its `tanh` approximation. */
  gelu(x: Tensor, options: { approximate?: 'none' | 'tanh' } = {}): Tensor {
    return this.#activate('gelu', x, options);
  }

  /** `max(x, 0)`. */
  relu(x: Tensor): Tensor {
    return this.#activate('relu', x, {});
  }

  /** `x + y`, where `y` has the shape of `x` or of its last axes. */
  add(x: Tensor, y: Tensor): Tensor {
    const tickets = this.#tickets('add', { x, y });
    return this.#result(this.#bridge.handle.pairwise(tickets.x, tickets.y, false));
  }

  /** `x * y`, where `y` has the shape of `x` or of its last axes. */
  multiply(x: Tensor, y: Tensor): Tensor {
    const tickets = this.#tickets('multiply', { x, y });
    return this.#result(this.#bridge.handle.pairwise(tickets.x, tickets.y, true));
  }

  #activate(op: string, x: Tensor, options: object): Tensor {
    return this.#result(this.#bridge.handle.activate(op, this.#tickets(op, { x }).x, checked(op, options)));
  }

  #tickets<Name extends string>(op: string, operands: Record<Name, Tensor>): Record<Name, number> {
    const entries = Object.entries(operands).map(([name, tensor]) => [
      name,
      this.#bridge.tensorTicket(tensor, `${op}: ${name}`),
    ]);
    return Object.fromEntries(entries) as Record<Name, number>;
  }

  #bias(op: string, bias: Tensor | null | undefined): number | undefined {
    return bias == null ? undefined : this.#tickets(op, { bias }).bias;
  }

  #result(ticket: number): Tensor {
    return new Tensor(this.#bridge, ticket);
  }
}

/** A number or a flag in the place of the options would otherwise be ignored. */
function checked(op: string, options: unknown): unknown {
  if (typeof options === 'object' && options && !(options instanceof Tensor)) return options;
  throw invalidArgument(op, 'an object of options', options);
}
