//! The JSON files of a checkpoint.

use serde::Deserialize;

use super::error::Result;
use crate::error;

/// Parses the file called `name`. A byte-order mark, which Windows editors add, is skipped.
pub fn parse<'a, T: Deserialize<'a>>(name: &str, bytes: &'a [u8]) -> Result<T> {
    serde_json::from_slice(without_bom(bytes)).map_err(|cause| match cause.is_data() {
        true => error!(InvalidModel, "{name}: {cause}"),
        false => error!(InvalidModel, "{name}: expected JSON, found {}: {cause}", preview(bytes)),
    })
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Describes a file that is not what it should be.
pub fn preview(bytes: &[u8]) -> String {
    if bytes.is_empty() {
        "an empty file".into()
    } else if bytes.starts_with(b"version https://git-lfs") {
        "a Git LFS pointer (run `git lfs pull` to get the file)".into()
    } else {
        format!("data that starts with {:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(24)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Code;

    #[derive(Debug, Deserialize)]
    struct Sample {
        layers: u32,
    }

    #[test]
    fn accepts_a_file_saved_on_windows() {
        assert_eq!(parse::<Sample>("config.json", b"\xef\xbb\xbf{\r\n\"layers\": 3\r\n}\r\n").unwrap().layers, 3);
    }

    #[test]
    fn errors_name_the_file_and_the_cause() {
        let cases: [(&[u8], &str); 4] = [
            (b"", "an empty file"),
            (b"{}", "missing field `layers`"),
            (b"{\"layers\": 3", "EOF"),
            (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ];
        for (bytes, cause) in cases {
            let error = parse::<Sample>("config.json", bytes).unwrap_err();
            assert_eq!(error.code, Code::InvalidModel);
            assert!(error.message.starts_with("config.json: ") && error.message.contains(cause), "{error}");
        }
    }
}
