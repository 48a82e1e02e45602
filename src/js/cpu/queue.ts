// Does jobs in their order, in slices of time between which the event loop gets its turn.

/** Short enough for a page to paint every frame or two. */
const SLICE_MS = 12;

interface Job {
  /** Does some of the job, until about `deadline` at most, and returns whether it is done. */
  step(deadline: number): boolean;
  onStop?: () => void;
}

export class WorkQueue {
  readonly #jobs: Job[] = [];
  readonly #onStop: () => void;
  #failure: string | undefined;
  #channel: MessageChannel | undefined;

  constructor(onStop: () => void) {
    this.#onStop = onStop;
  }

  get isEmpty(): boolean {
    return this.#jobs.length === 0;
  }

  /** Why it has stopped, if it has. */
  get failure(): string | undefined {
    return this.#failure;
  }

  /** Adds a short job, which runs at once if it is alone. `onStop` is called if it never runs. */
  add(action: () => void, onStop?: Job['onStop']): void {
    if (this.isEmpty && !this.#failure) return action();
    this.addLong(() => (action(), true), onStop);
  }

  addLong(step: Job['step'], onStop?: Job['onStop']): void {
    if (this.#failure) return onStop?.();
    if (this.#jobs.push({ step, onStop }) === 1) this.#workSoon();
  }

  /** Drops all jobs, and all later ones. A job that throws has the same effect. */
  stop(cause: unknown): void {
    if (this.#failure) return;
    this.#failure = String(cause);
    this.#channel?.port1.close();
    this.#jobs.splice(0).forEach((job) => job.onStop?.());
    this.#onStop();
  }

  /** A timer would wait 4 ms, and a second in a hidden tab. In Node an open port would keep the process alive. */
  #workSoon(): void {
    const { setImmediate, process } = globalThis as { setImmediate?(task: () => void): void; process?: object };
    if (process && setImmediate) return setImmediate(() => this.#work());
    this.#channel ??= new MessageChannel();
    this.#channel.port1.onmessage = () => this.#work();
    this.#channel.port2.postMessage(null);
  }

  #work(): void {
    const deadline = performance.now() + SLICE_MS;
    try {
      while (this.#jobs[0]) {
        if (this.#jobs[0].step(deadline)) this.#jobs.shift();
        if (!this.isEmpty && performance.now() >= deadline) return this.#workSoon();
      }
    } catch (cause) {
      this.stop(cause);
    }
  }
}
