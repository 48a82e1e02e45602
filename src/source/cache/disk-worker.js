// Reads or writes one file of the origin-private file system. Synchronous access, which only workers have, goes
// straight to the operating system; a page's bytes pass through the browser's own process first.
self.onmessage = async ({ data: { path, name, bytes, write } }) => {
  let access;
  let done = false;
  try {
    let folder = await navigator.storage.getDirectory();
    for (const segment of path) folder = await folder.getDirectoryHandle(segment);
    access = await (await folder.getFileHandle(name, { create: write })).createSyncAccessHandle();
    done = (write ? access.write(bytes) : access.read(bytes)) === bytes.length;
  } catch {
    // The page tries again by its own means, and reports what it finds.
  }
  access?.close();
  self.postMessage({ bytes, done }, [bytes.buffer]);
};
self.postMessage('ready');
