// Takes files that are dropped anywhere on the page: a near miss would otherwise leave the page for the file.

/**
 * @param {object} handlers
 * @param {(folder: FileSystemDirectoryHandle) => unknown} handlers.onFolder
 * @param {(files: File[]) => unknown} handlers.onFiles
 */
export function takeDrops({ onFolder, onFiles }) {
  const { classList } = document.body;
  addEventListener('dragover', (event) => {
    if (!event.dataTransfer?.types.includes('Files')) return;
    event.preventDefault();
    classList.add('over');
  });
  addEventListener('dragleave', () => classList.remove('over'));
  addEventListener('drop', async (event) => {
    classList.remove('over');
    const files = [...(event.dataTransfer?.files ?? [])];
    if (files.length === 0) return;
    event.preventDefault();
    // Only Chromium hands over a folder.
    const item = /** @type {{ getAsFileSystemHandle?(): Promise<FileSystemHandle> }} */ (event.dataTransfer?.items[0]);
    const handle = await item.getAsFileSystemHandle?.();
    if (handle?.kind === 'directory') onFolder(/** @type {FileSystemDirectoryHandle} */ (handle));
    else onFiles(files);
  });
}
