//! What a server's status and headers mean.

use serde::{Deserialize, Serialize};

use crate::base::{Error, json};
use crate::error;
use crate::source::address::Address;

/// JavaScript counts exactly up to here.
const MAX_FILE_SIZE: u64 = 1 << 53;

/// What tells one content of a file from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub size: u64,
    /// The ETag or else the modification date, where the server gives one.
    pub validator: Option<String>,
}

/// Why an attempt brought no bytes.
#[derive(Debug)]
pub enum Failure {
    /// Worth another attempt, after at least this many seconds.
    Passing(Error, f64),
    /// The browser gave no answer, or not all of one. That is worth another attempt too.
    Broken(Error),
    /// There is no such file. The error is for a caller that needs it.
    Missing(Error),
    Final(Error),
}

impl Failure {
    pub fn passing(error: Error) -> Self {
        Self::Passing(error, 0.0)
    }
}

/// The parts of a response that matter here.
#[derive(Debug, Default)]
pub struct ResponseHead {
    pub status: u16,
    /// The file's offset at which the body starts, unless the server hides it.
    pub start: Option<u64>,
    /// The size of the whole file, unless the server hides it.
    pub size: Option<u64>,
    pub validator: Option<String>,
    pub commit: Option<String>,
    pub is_html: bool,
    /// The origin that answered, if a redirect led to another than the one asked.
    pub elsewhere: Option<String>,
    error_code: Option<String>,
    wait_seconds: Option<f64>,
}

impl ResponseHead {
    /// `seconds_until` reads an HTTP date.
    pub fn new(status: u16, header: impl Fn(&str) -> Option<String>, seconds_until: impl Fn(&str) -> f64) -> Self {
        let number = |text: &str| text.trim().parse().ok().filter(|&number| number <= MAX_FILE_SIZE);
        let (start, size) = if status == 206 {
            let range = header("content-range").unwrap_or_default();
            let start = range.strip_prefix("bytes ").and_then(|range| number(range.split('-').next()?));
            (start, range.rsplit_once('/').and_then(|(_, size)| number(size)))
        } else {
            let is_encoded = header("content-encoding").is_some_and(|encoding| encoding != "identity");
            (Some(0), header("content-length").filter(|_| !is_encoded).and_then(|length| number(&length)))
        };
        let retry_after = header("retry-after").map(|text| text.parse().unwrap_or_else(|_| seconds_until(&text)));
        // The hub lets pages read only its `RateLimit: "resolvers";r=0;t=55`, which it sends with every status.
        let reset = header("ratelimit")
            .filter(|_| status == 429)
            .and_then(|limit| limit.split(';').find_map(|field| field.trim().strip_prefix("t=")?.parse().ok()));
        Self {
            status,
            start,
            size,
            validator: header("etag")
                .map(|tag| tag.trim_start_matches("W/").into())
                .or_else(|| header("last-modified")),
            commit: header("x-repo-commit")
                .filter(|id| id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit())),
            is_html: header("content-type").is_some_and(|kind| kind.starts_with("text/html")),
            elsewhere: None,
            error_code: header("x-error-code"),
            wait_seconds: retry_after.or(reset).filter(|seconds: &f64| seconds.is_finite()),
        }
    }

    /// Whether these can be bytes of that version.
    pub fn agrees_with(&self, version: &Version) -> bool {
        self.status != 416
            && self.size.is_none_or(|size| size == version.size)
            && (self.validator.is_none() || version.validator.is_none() || self.validator == version.validator)
    }

    pub fn is_unknown_revision(&self) -> bool {
        self.error_code.as_deref() == Some("RevisionNotFound")
    }

    /// Fails unless the status is an answer about the file's bytes. 416 is one: the file is shorter.
    pub fn check(&self, address: &Address, path: &str, has_token: bool) -> Result<(), Failure> {
        let (status, name) = (self.status, address.folder());
        let refused = |advice: &str| error!(Network, "{name}/{path}: the server answered with status {status}{advice}");
        Err(match (status, self.error_code.as_deref()) {
            (200 | 206 | 416, _) => return Ok(()),
            (408 | 425 | 429 | 500..=599, _) => Failure::Passing(
                error!(Network, "the server answered with status {status}"),
                self.wait_seconds.unwrap_or(0.0),
            ),
            // The hub has allowed the download by redirecting, and signs a new address for each attempt.
            (403, None) if address.on_hub && self.elsewhere.is_some() => {
                let cdn = self.elsewhere.as_deref().unwrap_or_default();
                Failure::passing(error!(Network, "the hub's CDN, {cdn}, answered with status {status}"))
            }
            (_, Some("GatedRepo")) => {
                let token = if has_token {
                    "check that `token` is of that account and may read gated models"
                } else {
                    "pass an access token of that account as `token`"
                };
                Failure::Final(refused(&format!(
                    ". The model is gated: sign in and ask for access at {}, then {token}",
                    address.base
                )))
            }
            _ if self.is_unknown_revision() => Failure::Final(refused(&format!(
                ". The model has no revision {:?}",
                address.revision.as_deref().unwrap_or("")
            ))),
            // The hub does not tell a stranger whether a private model exists.
            (401 | 403, _) | (_, Some("RepoNotFound")) if address.on_hub => Failure::Final(refused(match has_token {
                true => ". Check the model's name, and that `token` is valid and may read it",
                false => ". Check the model's name; a private model needs a `token`",
            })),
            // A bucket that may not be listed answers 403 for a missing file.
            (403, _) => Failure::Missing(refused("")),
            (404 | 410, _) => Failure::Missing(missing(name, path, &format!("none (status {status})"))),
            _ => Failure::Final(refused("")),
        })
    }
}

pub fn missing(folder: &str, path: &str, found: &str) -> Error {
    error!(InvalidModel, "expected a file {path} in {folder}, found {found}")
}

/// Whether a file starts as a web page does. Chat templates may start with `<` too.
pub fn is_web_page(start: &[u8]) -> bool {
    let start = json::without_bom(start).trim_ascii_start();
    ["<!doctype", "<!--", "<html", "<head", "<body", "<meta", "<title", "<script", "<link", "<div", "<h1"]
        .iter()
        .any(|tag| start.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, headers: &[(&str, &str)]) -> ResponseHead {
        let header = |name: &str| headers.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        ResponseHead::new(status, header, |date| if date.ends_with("GMT") { 7.0 } else { f64::NAN })
    }

    #[test]
    fn finds_the_start_and_the_size() {
        let cases = [
            (
                answer(206, &[("content-range", "bytes 5000000000-5000000001/6000000000")]),
                Some(5_000_000_000),
                Some(6_000_000_000),
            ),
            (answer(206, &[("content-range", "bytes 1-2/*")]), Some(1), None),
            (answer(206, &[("content-range", "bytes 1-2/18446744073709551615")]), Some(1), None),
            (answer(206, &[("content-length", "2")]), None, None),
            (answer(200, &[("content-length", "9")]), Some(0), Some(9)),
            (answer(200, &[("content-length", "9"), ("content-encoding", "gzip")]), Some(0), None),
        ];
        for (answer, start, size) in cases {
            assert_eq!((answer.start, answer.size), (start, size), "{answer:?}");
        }
    }

    #[test]
    fn finds_how_long_to_wait() {
        let limit = ("ratelimit", "\"resolvers\";r=0;t=55");
        assert_eq!(answer(429, &[("retry-after", "3"), limit]).wait_seconds, Some(3.0));
        assert_eq!(answer(503, &[("retry-after", "Fri, 01 Jan 2027 00:00:00 GMT")]).wait_seconds, Some(7.0));
        assert_eq!(answer(429, &[("retry-after", "soon")]).wait_seconds, None);
        assert_eq!(answer(429, &[limit]).wait_seconds, Some(55.0));
        assert_eq!(answer(500, &[limit]).wait_seconds, None);
    }

    #[test]
    fn tells_pages_from_templates() {
        assert!(is_web_page(b"\xef\xbb\xbf\n <!DOCTYPE html>"));
        assert!(!is_web_page(b"<|im_start|>{{ x }}") && !is_web_page(b"<s>") && !is_web_page(b""));
    }
}
