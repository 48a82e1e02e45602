// Starts headless Chromium with WebGPU.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { ensureChromium } from './browser-setup.mjs';

const WEBGPU = ['--enable-unsafe-webgpu'];
/**
 * The address bar is a page of its own, which doubles the time to start. This list replaces Playwright's, so it also
 * has those of its entries that keep the browser off the network.
 */
const UNUSED = [
  ...['WebUIOmniboxPopup', 'WebUIOmniboxAimPopup', 'WebUIOmniboxFullPopup', 'InitialWebUI'],
  ...['AimEnabled', 'MediaRouter', 'NetworkTimeServiceQuerying', 'OptimizationHints', 'PreconnectToSearch'],
];
/**
 * Has shaders zero their workgroup memory in a loop. Left to do that itself, SwiftShader emits a store for each word,
 * and takes ten times as long to compile a tiled kernel.
 */
const SOFTWARE = ['--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension'];
const NVIDIA = [
  '--enable-gpu',
  '--ignore-gpu-blocklist',
  '--enable-features=Vulkan',
  '--use-angle=vulkan',
  '--disable-vulkan-surface',
  // Otherwise, on a host with no display, the browser's first request for an adapter gets none.
  '--disable-gpu-compositing',
  '--enable-dawn-features=vulkan_enable_f16_on_nvidia',
];

/** GPU=1 selects an NVIDIA card through Vulkan; without it, headless Linux gets the software adapter. */
export const USES_GPU = Boolean(process.env.GPU) && process.env.GPU !== '0';

export function chromiumFlags() {
  return [...WEBGPU, `--disable-features=${UNUSED}`, ...(USES_GPU ? NVIDIA : SOFTWARE)];
}

/** Starts a browser with a fresh profile on disk: an incognito one keeps its storage in memory, under a small quota. */
export async function launchChromium(flags = chromiumFlags()) {
  const { chromium } = await import('playwright-core');
  const executablePath = ensureChromium();
  const profile = fs.mkdtempSync(path.join(os.tmpdir(), 'holdfast-profile-'));
  const ignoreDefaultArgs = flags.some((flag) => flag.startsWith('--load-extension')) ? ['--disable-extensions'] : [];
  const options = { executablePath, args: flags, ignoreDefaultArgs };
  const context = await chromium.launchPersistentContext(profile, options);
  return {
    context,
    async close() {
      await context.close();
      fs.rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
