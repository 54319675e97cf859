//! The token, as its file holds it and as a request presents it.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use axum::http::HeaderValue;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::rotating;

pub const HOW_TO_MAKE: &str = "make one with `openssl rand -hex 32`";
const LONGEST: usize = 4096;
const SHORTEST_SAFE: usize = 16;

/// Only its hash is kept, so the time of a comparison tells neither its bytes nor its length.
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
        Self { hash, is_short: text.len() < SHORTEST_SAFE }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = rotating::read(path).map_err(|error| {
            anyhow!(
                "cannot read the token in {path:?}: {error}; give --token-file a file that this user can read"
            )
        })?;
        let (decoded, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = decoded.trim_ascii().as_bytes();
        if text.is_empty() {
            bail!("{path:?} holds no token; {HOW_TO_MAKE}");
        } else if text.len() > LONGEST || !text.iter().all(|byte| matches!(byte, b' '..=b'~')) {
            bail!(
                "the token in {path:?} is not one line of at most {LONGEST} ASCII characters; {HOW_TO_MAKE}"
            );
        }
        Ok(Self::new(text))
    }

    /// From an `Authorization` header: a bearer token, or the password of any user.
    pub fn presented(header: &HeaderValue) -> Option<Self> {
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
