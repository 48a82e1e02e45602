// Paths on disk as sources, in Node: what `src/source/local.rs` uses of a directory handle and of a `File`.

import { nodeModule } from '../node.js';

interface FileSystem {
  existsSync(path: string): boolean;
  statSync(path: string): { size: number; isDirectory(): boolean };
  readdirSync(path: string): string[];
  promises: { open(path: string): Promise<OpenFile> };
}

interface OpenFile {
  read(into: Uint8Array, offset: number, length: number, position: number): Promise<{ bytesRead: number }>;
  close(): Promise<void>;
}

type Paths = Record<'resolve' | 'basename' | 'dirname', (...paths: string[]) => string>;

/** What no id on the hub and no URL of a server begins with. */
const PATH_START = /^(\.{0,2}[\\/]|\.{1,2}$|~[\\/]|[a-z]:[\\/]|file:)/i;
const SHARD_END = /-\d{5}-of-\d{5}\.gguf$/i;

const fs = () => nodeModule<FileSystem>('node:fs')!;
const paths = () => nodeModule<Paths>('node:path')!;

/**
 * A folder as a directory handle, or a file with its other shards and its `mmproj`. `undefined` where there is no disk,
 * and for `owner/name`, which is on the hub even if there is such a folder. A bare name is a path if it exists.
 */
export function openPath(text: string): object | undefined {
  if (!nodeModule('node:fs') || globalThis.location) return undefined;
  if (!PATH_START.test(text) && (/[/:]/.test(text) || !fs().existsSync(text))) return undefined;
  const home = (): string => nodeModule<{ homedir(): string }>('node:os')!.homedir();
  const fromUrl = nodeModule<{ fileURLToPath(url: string): string }>('node:url')!.fileURLToPath;
  const path = paths().resolve(/^file:/i.test(text) ? fromUrl(text) : text.replace(/^~(?=[\\/])/, home));
  if (!fs().existsSync(path)) throw new Error(`expected a file or a folder, found nothing at ${path}`);
  if (fs().statSync(path).isDirectory()) return folderAt(path);
  const [folder, own] = [paths().dirname(path), paths().basename(path)];
  const isShard = (name: string): boolean => name.replace(SHARD_END, '-') === own.replace(SHARD_END, '-');
  const belongs = (name: string): boolean => isShard(name) || (/\.gguf$/i.test(own) && /mmproj.*\.gguf$/i.test(name));
  return fs().readdirSync(folder).filter(belongs).map((name) => fileAt(paths().resolve(folder, name)));
}

function folderAt(path: string): object {
  const entry = (name: string, isFolder: boolean): string => {
    const inside = paths().resolve(path, name);
    if (fs().existsSync(inside) && fs().statSync(inside).isDirectory() === isFolder) return inside;
    throw new DOMException(`there is no ${inside}`, 'NotFoundError');
  };
  return {
    name: paths().basename(path),
    async *keys() {
      yield* fs().readdirSync(path);
    },
    getDirectoryHandle: async (name: string) => folderAt(entry(name, true)),
    async getFileHandle(name: string) {
      const file = fileAt(entry(name, false));
      return { getFile: async () => file };
    },
  };
}

/** Node's own `openAsBlob` gets the size of a file over 4 GiB wrong. */
function fileAt(path: string, start = 0, size = fs().statSync(path).size): object {
  return {
    name: paths().basename(path),
    size,
    slice: (from: number, to: number) => fileAt(path, start + from, to - from),
    async arrayBuffer() {
      const [file, bytes] = [await fs().promises.open(path), new Uint8Array(size)];
      try {
        const { bytesRead } = await file.read(bytes, 0, size, start);
        return bytesRead === size ? bytes.buffer : bytes.buffer.slice(0, bytesRead);
      } finally {
        await file.close();
      }
    },
  };
}
