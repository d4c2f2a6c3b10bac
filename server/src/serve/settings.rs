//! A server's settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use kindred_feature_store::Duration;

use super::origins::Origin;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Settings {
    /// Anywhere but on loopback, it needs a key
    #[arg(long, env = "KINDRED_LISTEN", default_value = "127.0.0.1:50051", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// The certificate chain, as PEM
    #[arg(long, env = "KINDRED_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "KINDRED_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Let pages from these call it, such as https://shop.example
    #[arg(long, env = "KINDRED_ALLOW_ORIGIN", value_delimiter = ',', value_name = "ORIGIN")]
    pub allow_origin: Vec<Origin>,
    /// Answer on loopback without a key, although there were keys once
    #[arg(long, env = "KINDRED_KEYLESS")]
    pub keyless: bool,
    /// Calls past this many are refused at once
    #[arg(long, env = "KINDRED_MAX_IN_FLIGHT", default_value_t = 512, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub max_in_flight: u16,
    /// How long calls in progress get at shutdown
    #[arg(long, env = "KINDRED_GRACE", default_value = "5s", value_name = "TIME")]
    pub grace: Duration,
    #[arg(long, env = "KINDRED_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

impl Settings {
    /// The defaults, whatever the environment says.
    pub fn plain(listen: SocketAddr) -> Self {
        let (tls_cert, tls_key, allow_origin) = Default::default();
        Self {
            listen,
            tls_cert,
            tls_key,
            allow_origin,
            keyless: false,
            max_in_flight: 512,
            grace: Duration::SECOND,
            log_format: LogFormat::Text,
        }
    }
}

pub fn address(text: &str) -> std::io::Result<SocketAddr> {
    std::net::ToSocketAddrs::to_socket_addrs(text)?.next().ok_or_else(|| std::io::ErrorKind::NotFound.into())
}
