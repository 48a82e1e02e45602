// Reads or writes one file of the origin-private file system. Synchronous access, which only workers have, goes
// straight to the operating system; a page's bytes pass through the browser's own process first.

// Chromium holds a file handle only weakly while `createSyncAccessHandle` checks the page's right to storage. If the
// handle is collected then, the call never ends. It is kept here because an engine may drop a local after its last use.
let file;

self.onmessage = async ({ data: { path, name, bytes, write } }) => {
  let access;
  let done = false;
  try {
    let folder = await navigator.storage.getDirectory();
    for (const segment of path) folder = await folder.getDirectoryHandle(segment);
    file = await folder.getFileHandle(name, { create: write });
    access = await file.createSyncAccessHandle();
    done = (write ? access.write(bytes) : access.read(bytes)) === bytes.length;
  } catch {
    // The page tries again by its own means, and reports what it finds.
  }
  access?.close();
  self.postMessage({ bytes, done }, [bytes.buffer]);
};
self.postMessage('ready');
