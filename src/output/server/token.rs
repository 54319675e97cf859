//! Reads the access token from its file, and from a request's header.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use axum::http::HeaderValue;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::rotating;
use crate::util::fixable::Fixable;

pub const TOKEN_ADVICE: &str = "make one with `openssl rand -hex 32`";
const MAX_TOKEN_BYTES: usize = 4096;
/// A shorter token works, but gives a warning.
const MIN_SAFE_TOKEN_BYTES: usize = 16;

/// A token's hash. Tokens are compared by hash, in constant time, so timing reveals neither a
/// token's bytes nor its length.
#[derive(Clone)]
pub struct Token {
    hash: [u8; 32],
    pub is_short: bool,
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.hash.ct_eq(&other.hash).into()
    }
}

impl Token {
    fn new(text: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, text).as_ref());
        Self { hash, is_short: text.len() < MIN_SAFE_TOKEN_BYTES }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = rotating::read(path).map_err(|error| {
            anyhow!(Fixable::new(
                format!("cannot read the token in {path:?}: {error}"),
                "give --token-file a file that this user can read"
            ))
        })?;
        let (decoded, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = decoded.trim_ascii().as_bytes();
        if text.is_empty() {
            bail!(Fixable::new(format!("{path:?} holds no token"), TOKEN_ADVICE));
        } else if text.len() > MAX_TOKEN_BYTES
            || !text.iter().all(|byte| matches!(byte, b' '..=b'~'))
        {
            bail!(Fixable::new(
                format!(
                    "the token in {path:?} is not one line of at most {MAX_TOKEN_BYTES} ASCII characters"
                ),
                TOKEN_ADVICE
            ));
        }
        Ok(Self::new(text))
    }

    /// Parses an `Authorization` header: a bearer token, or the Basic password of any user.
    pub fn from_header(header: &HeaderValue) -> Option<Self> {
        let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            Some(Self::new(rest.trim().as_bytes()))
        } else if scheme.eq_ignore_ascii_case("basic") {
            let pair = STANDARD.decode(rest.trim()).ok()?;
            Some(Self::new(pair[memchr::memchr(b':', &pair)? + 1..].trim_ascii()))
        } else {
            None
        }
    }
}
