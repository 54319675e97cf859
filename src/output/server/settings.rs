//! The flags that control access to the server.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;

use crate::util::flags::Switch;

#[derive(Args, Default, Deserialize)]
#[group(id = "serve")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Require the token in this file for every request except health checks
    #[arg(long, value_name = "FILE", env = "GOODPUT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// Require no token, even on an address that other machines can reach, and accept any Host
    /// header
    #[arg(long, env = "GOODPUT_INSECURE_NO_TOKEN", switch())]
    pub insecure_no_token: Option<bool>,
    /// Serve TLS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", env = "GOODPUT_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM file with the private key of --tls-cert
    #[arg(long, value_name = "FILE", env = "GOODPUT_TLS_KEY")]
    pub tls_key: Option<PathBuf>,
}

impl Options {
    pub fn resolve(self, file: Self) -> Settings {
        Settings {
            token_file: self.token_file.or(file.token_file),
            is_open: self.insecure_no_token.or(file.insecure_no_token).unwrap_or(false),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
        }
    }
}

/// The access flags, merged with the configuration file. `Access` checks them.
#[derive(Default)]
pub struct Settings {
    pub token_file: Option<PathBuf>,
    /// Whether `--insecure-no-token` is set.
    pub is_open: bool,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}
