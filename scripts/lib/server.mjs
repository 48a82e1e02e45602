// A loopback file server with byte ranges, for the demo, the tests and the benchmark.
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { pipeline } from 'node:stream';

const TYPES = {
  '.css': 'text/css',
  '.html': 'text/html; charset=utf-8',
  '.js': 'text/javascript',
  '.json': 'application/json',
  '.mjs': 'text/javascript',
  '.svg': 'image/svg+xml',
  '.wasm': 'application/wasm',
};

/** The headers that let a page's threads share memory. */
export const ISOLATION = {
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-embedder-policy': 'require-corp',
};

/** The first and last byte that a Range header asks for, or undefined for the whole file. */
function parseRange(header, size) {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/.exec(header ?? '') ?? [];
  if (first) return { start: Number(first), end: Math.min(last ? Number(last) : Infinity, size - 1) };
  return last ? { start: Math.max(0, size - Number(last)), end: size - 1 } : undefined;
}

/** Answers with a file, or with the byte range asked for. */
export function sendFile(request, response, file) {
  const stat = fs.existsSync(file) ? fs.statSync(file) : undefined;
  if (!stat?.isFile()) return response.writeHead(404).end();
  const range = parseRange(request.headers.range, stat.size);
  const { start, end } = range ?? { start: 0, end: stat.size - 1 };
  if (range && start > end) return response.writeHead(416, { 'content-range': `bytes */${stat.size}` }).end();
  response.writeHead(range ? 206 : 200, {
    'content-type': TYPES[path.extname(file)] ?? 'application/octet-stream',
    'content-length': end - start + 1,
    'accept-ranges': 'bytes',
    'cache-control': 'no-cache',
    etag: `"${stat.size}-${stat.mtimeMs}"`,
    ...(range && { 'content-range': `bytes ${start}-${end}/${stat.size}` }),
  });
  if (request.method === 'HEAD' || stat.size === 0) return response.end();
  // A client that hangs up is no failure of the server.
  return pipeline(fs.createReadStream(file, { start, end, highWaterMark: 1 << 22 }), response, () => {});
}

/** Answers with a blank page, in which scripts can import from the other mounts. */
export function sendBlankPage(_request, response) {
  response.writeHead(200, { 'content-type': TYPES['.html'] }).end('<!doctype html><link rel="icon" href="data:,">');
}

async function answer(mounts, request, response) {
  const pathname = decodeURIComponent(new URL(request.url, 'http://localhost').pathname);
  const segments = pathname.slice(1).split('/');
  if (segments.some((segment) => segment === '..' || /[\\\0]/.test(segment))) return response.writeHead(400).end();
  const name = Object.hasOwn(mounts, segments[0]) ? segments.shift() : '';
  const mount = mounts[name];
  const rest = segments.join('/');
  if (!mount) return response.writeHead(404).end();
  if (typeof mount === 'function') return mount(request, response, rest);
  return sendFile(request, response, path.join(mount, rest, pathname.endsWith('/') ? 'index.html' : ''));
}

/**
 * Listens on 127.0.0.1. `mounts` maps a first path segment to a folder or to a `(request, response, restOfPath)`
 * handler; the mount named '' gets what no other takes. It is read on each request, so mounts can be added later.
 */
export async function serve(mounts, { port = 0, headers = {} } = {}) {
  const server = http.createServer((request, response) => {
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    answer(mounts, request, response).catch((error) => {
      if (response.headersSent) response.destroy();
      else response.writeHead(error instanceof URIError ? 400 : 500).end(error.message);
    });
  });
  await new Promise((resolve, reject) => server.once('error', reject).listen(port, '127.0.0.1', () => resolve(port)));
  const address = /** @type {import('node:net').AddressInfo} */ (server.address());
  return {
    url: `http://127.0.0.1:${address.port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
