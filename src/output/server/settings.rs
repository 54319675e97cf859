//! The flags that say who may use the port.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;

#[derive(Args, Default)]
#[group(id = "serve")]
pub struct Options {
    /// A file with the token that everything but the health routes then needs
    #[arg(long, value_name = "FILE", env = "GOODPUT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// Answer anyone who can reach the port, on any address and under any name
    #[arg(long, value_name = "BOOL", env = "GOODPUT_INSECURE_NO_TOKEN")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub insecure_no_token: Option<bool>,
    /// Serve TLS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", env = "GOODPUT_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key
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

#[derive(Default)]
pub struct Settings {
    pub token_file: Option<PathBuf>,
    pub is_open: bool,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}
