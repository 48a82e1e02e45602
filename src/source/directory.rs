//! Folders of the File System API. Errors are the browser's own.

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, FileSystemDirectoryHandle, FileSystemFileHandle};

use crate::base::js_host::property;

/// The names of a folder's entries.
pub async fn names(folder: &FileSystemDirectoryHandle) -> Result<Vec<String>, JsValue> {
    let (keys, mut names) = (folder.keys(), Vec::new());
    while let Some(name) = property(&JsFuture::from(keys.next()?).await?, "value").as_string() {
        names.push(name);
    }
    Ok(names)
}

/// The file at a relative path.
pub async fn open(folder: &FileSystemDirectoryHandle, path: &str) -> Result<Blob, JsValue> {
    let mut segments = path.split('/');
    let name = segments.next_back().unwrap_or(path);
    let mut folder = folder.clone();
    for segment in segments {
        folder = JsFuture::from(folder.get_directory_handle(segment)).await?.unchecked_into();
    }
    let handle: FileSystemFileHandle = JsFuture::from(folder.get_file_handle(name)).await?.unchecked_into();
    Ok(JsFuture::from(handle.get_file()).await?.unchecked_into())
}

/// Whether an error says that there is no such entry.
pub fn is_absent(thrown: &JsValue) -> bool {
    matches!(property(thrown, "name").as_string().as_deref(), Some("NotFoundError" | "TypeMismatchError"))
}
