// How fast a page that does nothing else moves a checkpoint's weights to the GPU: from the server, from there to
// storage too, and from storage. Each figure is the best over several sizes of a transfer.

const LANES = 4;
const REQUEST_BYTES = 128 << 20;
const PIECE_SIZES = [1 << 20, 4 << 20, 16 << 20];

/** Only workers have synchronous access to storage, which is the fastest. */
const WORKER = `onmessage = async ({ data: { name, bytes, write } }) => {
  const file = await (await navigator.storage.getDirectory()).getFileHandle(name, { create: true });
  const access = await file.createSyncAccessHandle();
  write ? access.write(bytes) : access.read(bytes);
  access.close();
  postMessage(bytes, [bytes.buffer]);
};`;

/** One piece's memory, and a worker that moves it to and from storage. */
class Disk {
  worker = new Worker(URL.createObjectURL(new Blob([WORKER], { type: 'text/javascript' })));

  constructor(size) {
    this.size = size;
    this.bytes = new Uint8Array(size);
  }

  async transfer(name, write) {
    this.worker.postMessage({ name, bytes: this.bytes, write }, [this.bytes.buffer]);
    this.bytes = (await new Promise((resolve) => (this.worker.onmessage = resolve))).data;
  }
}

async function requestsFor(fileNames) {
  const requests = [];
  for (const url of fileNames.filter((name) => /\.(safetensors|gguf)$/.test(name)).map((name) => `/weights/${name}`)) {
    const size = Number((await fetch(url, { method: 'HEAD' })).headers.get('content-length'));
    for (let start = 0; start < size; start += REQUEST_BYTES) {
      requests.push({ url, start, length: Math.min(REQUEST_BYTES, size - start), index: requests.length });
    }
  }
  return requests;
}

/** Each way moves one request's bytes, and hands them to `upload(offset, bytes)`. */
const WAYS = {
  async fetchMs({ url, start, length }, upload, disk, onPiece = async (_offset) => {}) {
    const headers = { range: `bytes=${start}-${start + length - 1}` };
    const reader = (await fetch(url, { headers, cache: 'no-store' })).body.getReader({ mode: 'byob' });
    for (let offset = 0; offset < length; offset += disk.size) {
      // @ts-expect-error TypeScript's DOM library lacks `min`.
      const { value } = await reader.read(disk.bytes, { min: Math.min(disk.size, length - offset) });
      disk.bytes = new Uint8Array(value.buffer);
      upload(offset, disk.bytes);
      await onPiece(offset);
    }
  },
  fetchAndStoreMs(request, upload, disk) {
    return WAYS.fetchMs(request, upload, disk, (offset) => disk.transfer(`${request.index}-${offset}`, true));
  },
  async readStoredMs({ index, length }, upload, disk) {
    for (let offset = 0; offset < length; offset += disk.size) {
      await disk.transfer(`${index}-${offset}`, false);
      upload(offset, disk.bytes);
    }
  },
};

async function time(way, requests, size) {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const [start, waiting] = [performance.now(), [...requests]];
  const lane = async (disk) => {
    for (let request; (request = waiting.shift());) {
      const buffer = device.createBuffer({ size: REQUEST_BYTES, usage: GPUBufferUsage.COPY_DST });
      await way(request, (offset, bytes) => device.queue.writeBuffer(buffer, offset, bytes), disk);
      await device.queue.onSubmittedWorkDone();
    }
    disk.worker.terminate();
  };
  await Promise.all(Array.from({ length: LANES }, () => lane(new Disk(size))));
  const taken = performance.now() - start;
  device.destroy();
  return Math.round(taken);
}

export async function measure({ fileNames }) {
  const [requests, ceilings] = [await requestsFor(fileNames), {}];
  for (const size of PIECE_SIZES) {
    for (const [name, way] of Object.entries(WAYS)) {
      const taken = await time(way, requests, size);
      console.log(`${name} in pieces of ${size}: ${taken}`);
      ceilings[name] = Math.min(ceilings[name] ?? Infinity, taken);
    }
    const root = await navigator.storage.getDirectory();
    for await (const name of root.keys()) await root.removeEntry(name);
  }
  return { ceilings };
}
