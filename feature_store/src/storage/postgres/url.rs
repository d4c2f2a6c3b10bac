//! A connection URL, with the environment and the password file, as libpq defines them.
//!
//! See <https://www.postgresql.org/docs/current/libpq-connect.html>. No error repeats a value, which may be a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use tokio_postgres::Config;

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Where Debian's and PostgreSQL's own builds keep the socket.
const SOCKET_FOLDERS: &str = "/var/run/postgresql,/tmp";

/// The parameters that the driver reads as libpq does, each with the variable that gives its default.
const PASSED_ON: [(&str, &str); 13] = [
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("tcp_user_timeout", ""),
];
/// Those that are read here.
const OWN: [(&str, &str); 11] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("keepalives_count", ""),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("gssencmode", "PGGSSENCMODE"),
];

pub fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::invalid("store", cause)
}

fn not_a_url() -> Error {
    refusal("is not a URL such as postgres://user:password@host/database?sslmode=require")
}

pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn read(url: &str) -> Result<Self> {
        let mut given = split(url).ok_or_else(not_a_url)?;
        let known = || PASSED_ON.into_iter().chain(OWN);
        if given.keys().any(|name| known().all(|(known, _)| known != name)) {
            return Err(refusal(format_args!(
                "has a parameter other than {}",
                known().map(|(name, _)| name).join(", ")
            )));
        }
        for (name, variable) in known().filter(|(_, variable)| !variable.is_empty()) {
            if let Ok(value) = std::env::var(variable) {
                given.entry(name.into()).or_insert(value);
            }
        }
        given.retain(|_, value| !value.is_empty());
        if let Some(wanted) = given.get_mut("target_session_attrs").filter(|wanted| *wanted == "primary") {
            *wanted = "read-write".into();
        }
        if given.get("gssencmode").is_some_and(|mode| mode == "require") {
            return Err(refusal("gssencmode=require is not supported: use sslmode"));
        }
        Ok(Self(given))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The file that a parameter names, or else its usual place in the home folder.
    pub fn file(&self, name: &str, usual: &str) -> PathBuf {
        self.get(name).map_or_else(|| std::env::home_dir().unwrap_or_default().join(usual), PathBuf::from)
    }

    fn number(&self, name: &str) -> Result<Option<u32>> {
        self.get(name).map(str::parse).transpose().map_err(|_| refusal(format_args!("{name} must be a whole number")))
    }

    /// For each host, and for its whole handshake.
    pub fn connect_timeout(&self) -> Result<Duration> {
        Ok(match self.number("connect_timeout")? {
            None => CONNECT_TIMEOUT,
            Some(0) => Duration::MAX,
            Some(seconds) => Duration::from_secs(seconds.into()),
        })
    }

    /// The driver's settings for each host, in the order to try them.
    pub fn hosts(&self) -> Result<Vec<Config>> {
        let list = |name| self.get(name).map_or_default(|values| values.split(',').collect_vec());
        let (addresses, ports) = (list("hostaddr"), list("port"));
        let names = self.get("host").or(self.get("hostaddr")).unwrap_or(SOCKET_FOLDERS).split(',').collect_vec();
        if (ports.len() > 1 && ports.len() != names.len()) || ![0, names.len()].contains(&addresses.len()) {
            return Err(refusal("must have one port or a port for each host, and no hostaddr or one for each host"));
        }
        let configure = |(n, host): (usize, &str)| {
            let port = ports.get(n).or(ports.first()).copied().filter(|port| !port.is_empty()).unwrap_or("5432");
            let own = [("host", Some(host)), ("port", Some(port)), ("hostaddr", addresses.get(n).copied())];
            let all = PASSED_ON.into_iter().map(|(name, _)| (name, self.get(name))).chain(own);
            let quoted = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
            let text = all.filter_map(|(name, value)| Some(format!("{name}='{}'", quoted(value?)))).join(" ");
            let mut config: Config = text.parse().map_err(|error| refusal(super::describe(&error)))?;
            if self.get("keepalives_idle").is_none() {
                config.keepalives_idle(Duration::from_secs(10));
            }
            if self.get("tcp_user_timeout").is_none() {
                config.tcp_user_timeout(Duration::from_secs(30));
            }
            if let Some(count) = self.number("keepalives_count")? {
                config.keepalives_retries(count);
            }
            if let Some(password) = self.get("password").is_none().then(|| self.filed_password(host, port)).flatten() {
                config.password(password);
            }
            Ok(config)
        };
        names.into_iter().enumerate().map(configure).collect()
    }

    /// From the first line of `host:port:database:user:password` that fits. A file that others may read is ignored.
    fn filed_password(&self, host: &str, port: &str) -> Option<String> {
        let file = self.file("passfile", ".pgpass");
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
            return None;
        }
        let user = self.get("user").map(String::from).or_else(|| std::env::var("USER").ok())?;
        let wanted =
            [if host.starts_with('/') { "localhost" } else { host }, port, self.get("dbname").unwrap_or(&user), &user];
        std::fs::read_to_string(file).ok()?.lines().map(password_fields).find_map(|fields| {
            let fits = wanted.iter().zip(&fields).all(|(wanted, field)| field == "*" || field == wanted);
            fields.into_iter().nth(wanted.len()).filter(|_| fits)
        })
    }
}

/// A backslash escapes a colon or another backslash.
fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(letters.next()),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}

/// Takes `postgres://user:password@host:port,host:port/dbname?name=value` apart. Every part is optional.
fn split(url: &str) -> Option<BTreeMap<String, String>> {
    fn halves(text: &str, separator: char) -> (&str, &str) {
        text.split_once(separator).unwrap_or((text, ""))
    }
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"))?;
    let (credentials, rest) = rest.split_once('@').filter(|(before, _)| !before.contains('/')).unwrap_or(("", rest));
    let (user, password) = halves(credentials, ':');
    let (rest, query) = halves(rest, '?');
    let (hosts, database) = halves(rest, '/');
    let host_and_port = |text| match str::strip_prefix(text, '[').and_then(|text| text.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => halves(text, ':'),
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let named = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| match pair {
        "ssl=true" => Some(("sslmode", "require")),
        _ => pair.split_once('='),
    });
    let decoded = |text: &str| Some(percent_encoding::percent_decode_str(text).decode_utf8().ok()?.into_owned());
    parts.chain(named).map(|pair| pair.and_then(|(name, value)| decoded(name).zip(decoded(value)))).collect()
}
