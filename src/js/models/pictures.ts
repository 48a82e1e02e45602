// Turns the pictures that an app passes into pixels, with the browser's decoders.

/** A reference image. A `Blob` or `File` may have any format that the browser decodes. */
export type ReferenceImage = ImageData | ImageBitmap | Blob;

export interface Pixels {
  width: number;
  height: number;
  rgba: Uint8Array<ArrayBuffer>;
}

function draw(bitmap: ImageBitmap): ImageData {
  const { width, height } = bitmap;
  if (width === 0) throw new Error('the bitmap is closed');
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error(`found no room for ${width} x ${height} pixels`);
  context.drawImage(bitmap, 0, 0);
  return context.getImageData(0, 0, width, height);
}

/** Upright sRGB bytes. */
export async function decodePicture(image: ReferenceImage): Promise<Pixels> {
  if ('close' in image) return decodePicture(draw(image));
  if ('data' in image && image.data.BYTES_PER_ELEMENT === 1 && image.colorSpace !== 'display-p3') {
    const { width, height, data } = image;
    return { width, height, rgba: new Uint8Array(data.buffer, data.byteOffset, data.length) };
  }
  const bitmap = await createImageBitmap(image);
  try {
    return await decodePicture(bitmap);
  } finally {
    bitmap.close();
  }
}
