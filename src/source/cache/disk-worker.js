// Reads, sums or writes one piece of the cache. Synchronous access to storage, which only workers have, goes straight
// to the operating system; a page's bytes pass through the browser's own process first.
const WINDOW_BYTES = 128 << 10;

/** The first message is Holdfast's own wasm, of which only `checksum.rs` runs here. */
self.onmessage = ({ data: module }) => {
  const imports = {};
  for (const { module: from, name } of WebAssembly.Module.imports(module)) (imports[from] ??= {})[name] = () => {};
  const { exports } = new WebAssembly.Instance(module, imports);
  self.onmessage = ({ data }) => work(exports, data).catch(reportError);
  self.postMessage('ready');
};

async function work(wasm, { job, path, name, seed, bytes }) {
  const done = job === 'sum' || (await transfer(path, name, bytes, job === 'write'));
  const checksum = done && job !== 'write' ? sum(wasm, seed, bytes) : 0n;
  self.postMessage({ bytes, checksum: done ? checksum : null }, [bytes.buffer]);
}

async function transfer(path, name, bytes, write) {
  let access;
  try {
    let folder = await navigator.storage.getDirectory();
    for (const segment of path) folder = await folder.getDirectoryHandle(segment);
    access = await (await folder.getFileHandle(name, { create: write })).createSyncAccessHandle();
    return (write ? access.write(bytes) : access.read(bytes)) === bytes.length;
  } catch {
    // The page tries again by its own means, and reports what it finds.
    return false;
  } finally {
    access?.close();
  }
}

function sum({ memory, startChecksum, addToChecksum }, seed, bytes) {
  const address = startChecksum(seed, WINDOW_BYTES);
  const window = new Uint8Array(memory.buffer, address, WINDOW_BYTES);
  let checksum = 0n;
  for (let at = 0; at < bytes.length; at += WINDOW_BYTES) {
    const part = bytes.subarray(at, at + WINDOW_BYTES);
    window.set(part);
    checksum = addToChecksum(part.length);
  }
  return BigInt.asUintN(64, checksum);
}
