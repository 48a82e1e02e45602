// Checks a dropped picture at once, so that a problem can name its file.
import { Problem } from './problems.js';

/**
 * @param {File} file
 * @returns {Promise<{ width: number, height: number }>}
 */
export async function pictureSize(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Problem(`${file.name} is not a picture that can be used here. Save it as PNG or JPEG.`);
  });
  const { width, height } = bitmap;
  bitmap.close();
  return { width, height };
}
