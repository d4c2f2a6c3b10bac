use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::Channel;

pub fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_kindred"))
}

/// The root of the repository.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Every method's path, by its name.
pub fn methods() -> &'static BTreeMap<String, String> {
    static METHODS: std::sync::LazyLock<BTreeMap<String, String>> = std::sync::LazyLock::new(|| {
        let files =
            <prost_types::FileDescriptorSet as prost::Message>::decode(kindred_proto::DESCRIPTORS).unwrap().file;
        let services = files.iter().flat_map(|file| &file.service);
        let methods =
            services.flat_map(|service| service.method.iter().map(move |method| (service.name(), method.name())));
        methods.map(|(service, method)| (method.into(), format!("/kindred.v1.{service}/{method}"))).collect()
    });
    &METHODS
}

pub type Row = BTreeMap<String, String>;

pub fn parse_csv(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// A working folder with a data folder in it or, under scripts/with_postgres.sh, with a database of its own.
pub struct Kindred(TempDir, Option<String>);

impl Kindred {
    pub fn new() -> Self {
        let database = std::env::var("KINDRED_TEST_POSTGRES").ok().map(|server| {
            let name = format!(
                "test_{}",
                kindred_feature_store::Time::now().0.to_string()
                    + &format!("{:?}", std::thread::current().id()).replace(|c: char| !c.is_ascii_digit(), "")
            );
            assert!(
                Command::new("psql")
                    .args([&format!("{server}/postgres"), "-qc", &format!("CREATE DATABASE {name}")])
                    .status()
                    .unwrap()
                    .success()
            );
            format!("{server}/{name}")
        });
        Self(tempfile::tempdir().unwrap(), database)
    }

    pub fn on_sqlite() -> Self {
        Self(tempfile::tempdir().unwrap(), None)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), content).unwrap();
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command
            .args(words)
            .current_dir(self.folder())
            .env("KINDRED_DATA", "data")
            .envs(self.1.iter().map(|url| ("KINDRED_STORE", url)));
        command
    }

    pub fn output(&self, words: &[&str]) -> Output {
        self.command(words).output().unwrap()
    }

    pub fn run(&self, words: &[&str]) -> String {
        let output = self.output(words);
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[words, &["--json"]].concat())).unwrap()
    }

    /// The message of a command that must fail cleanly.
    pub fn refusal(&self, words: &[&str]) -> String {
        let output = self.output(words);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{words:?}: {message}");
        message
    }

    pub fn import(&self, table: &str, content: impl AsRef<[u8]>) -> Value {
        self.write("input.csv", content);
        self.json(&["import", table, "input.csv"])
    }

    pub fn events(&self) -> u64 {
        self.json(&["stats"])["events"].as_u64().unwrap()
    }

    /// Runs `recommend` or `predict` on a file of queries.
    pub fn answer(&self, words: &[&str], queries: &str) -> Vec<Row> {
        self.write("queries.csv", queries);
        parse_csv(&self.run(&[words, &["--queries", "queries.csv"]].concat()))
    }

    /// The default dataset's file or, for PostgreSQL, a backup of it.
    pub fn database(&self) -> rusqlite::Connection {
        let file = self.1.as_ref().map_or("data/default.sqlite", |_| "copy.sqlite");
        self.1.iter().for_each(|_| _ = self.run(&["backup", file]));
        rusqlite::Connection::open(self.folder().join(file)).unwrap()
    }

    pub fn serve(&self) -> Server {
        self.serve_with(&["--listen", "127.0.0.1:0"])
    }

    pub fn serve_with(&self, flags: &[&str]) -> Server {
        Server::start(self.command(&[&["serve"], flags].concat()))
    }

    /// A server on SQLite and two threads, under the shell's `limits`, such as `ulimit -n 128`.
    pub fn serve_within(&self, limits: &str) -> Server {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{limits}; exec \"$0\" serve --listen 127.0.0.1:0 --data data")]).arg(binary());
        shell.current_dir(self.folder()).envs([("RAYON_NUM_THREADS", "2"), ("TOKIO_WORKER_THREADS", "2")]);
        Server::start(shell)
    }

    /// Items with a kilobyte of text each, whose lists make long replies.
    pub fn import_wordy_items(&self, count: usize) {
        let rows: String = (0..count).map(|n| format!("i{n},{}end\n", "word ".repeat(200))).collect();
        self.import("items", format!("id,text\n{rows}"));
    }
}

/// Waits for what should soon be true.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 90, "it never came true");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// Killed without warning when it is dropped.
pub struct Server {
    pub child: Child,
    pub address: String,
    pub key: Option<String>,
    pub log: std::sync::Arc<std::sync::Mutex<String>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let in_json = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["address"].as_str()?.to_owned());
        let address =
            lines.find_map(|line| line.strip_prefix("listening on ").map(String::from).or(in_json(&line))).unwrap();
        let server =
            Self { child, address: address.replace("0.0.0.0", "127.0.0.1"), key: None, log: Default::default() };
        let log = server.log.clone();
        std::thread::spawn(move || lines.for_each(|line| *log.lock().unwrap() += &format!("{line}\n")));
        server
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    /// Sends a request's head, for a body of `length` bytes. `head` is the method and the path, and any lines of headers.
    pub fn begin(&self, head: &str, length: usize) -> std::io::Result<TcpStream> {
        let (first, headers) = head.split_once('\n').unwrap_or((head, ""));
        let key = self.key.iter().map(|key| format!("authorization: Bearer {key}"));
        let headers: String = headers.lines().map(String::from).chain(key).map(|line| line + "\r\n").collect();
        let mut socket = TcpStream::connect(&self.address)?;
        socket.write_all(format!("{first} HTTP/1.0\r\n{headers}content-length: {length}\r\n\r\n").as_bytes())?;
        Ok(socket)
    }

    /// Sends a whole request, and reads nothing yet.
    pub fn send(&self, head: &str, body: impl AsRef<[u8]>) -> std::io::Result<TcpStream> {
        let mut socket = self.begin(head, body.as_ref().len())?;
        socket.write_all(body.as_ref()).map(|()| socket)
    }

    pub fn http(&self, head: &str, body: impl AsRef<[u8]>) -> std::io::Result<(u16, String, String)> {
        read_reply(self.send(head, body)?)
    }

    /// Whether `/metrics` has this line, after `kindred_`.
    pub fn reports(&self, metric: &str) -> bool {
        self.http("GET /metrics", "").unwrap().2.contains(&format!("kindred_{metric}\n"))
    }

    pub async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.address)).unwrap().connect().await.unwrap()
    }

    /// Calls a method through JSON. An error is its gRPC code and message.
    pub fn try_call(&self, method: &str, request: Value) -> Result<Value, (tonic::Code, String)> {
        let lost = |_| (tonic::Code::Unavailable, "the connection was lost".to_owned());
        let (status, _, body) = self.http(&json_head(method), request.to_string()).map_err(lost)?;
        let last: Value =
            serde_json::from_str(body.lines().last().unwrap_or_default()).map_err(|error| lost(error.into()))?;
        match (status != 200).then_some(&last).or(last.get("error")) {
            None => Ok(last),
            Some(error) => {
                Err(((error["code"].as_i64().unwrap() as i32).into(), error["message"].as_str().unwrap().into()))
            }
        }
    }

    pub fn call(&self, method: &str, request: Value) -> Value {
        self.try_call(method, request.clone()).unwrap_or_else(|error| panic!("{method} {request}: {error:?}"))
    }

    #[track_caller]
    pub fn refuses(&self, method: &str, request: Value, code: tonic::Code, naming: &str) {
        let (actual, message) = self.try_call(method, request).unwrap_err();
        assert!(actual == code && message.contains(naming), "{actual:?}: {message}");
    }

    /// The finished job.
    pub fn train(&self, model: &str, recipe: Value) -> Value {
        let id = self.call("Train", json!({"model": model, "recipe": recipe}))["job"]["id"].clone();
        self.call("WatchJob", json!({"id": id}))["job"].clone()
    }

    pub fn recommended(&self, request: Value) -> Vec<String> {
        ids(&self.call("Recommend", request)["items"])
    }
}

pub fn json_head(method: &str) -> String {
    format!("POST {}\ncontent-type: application/json", methods()[method])
}

/// Gives the reply's status, head and body.
pub fn read_reply(mut socket: TcpStream) -> std::io::Result<(u16, String, String)> {
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply)?;
    let reply = String::from_utf8_lossy(&reply);
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), head.into(), body.into()))
}

/// A message as the body of a gRPC call.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub fn ids(entries: &Value) -> Vec<String> {
    entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap().to_owned()).collect()
}

pub fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

pub fn time(text: &str) -> kindred_feature_store::Time {
    kindred_feature_store::Time::parse(text, &jiff::tz::TimeZone::UTC).unwrap()
}

/// A small marketplace, imported.
pub fn marketplace(freelancers: usize, jobs: usize) -> (Kindred, kindred::samples::marketplace::Marketplace) {
    let (kindred, mut market) = (Kindred::new(), kindred::samples::marketplace::Marketplace::new(freelancers, 7));
    kindred.import("items", market.items_csv());
    kindred.import("events", market.events_csv(jobs, time("2026-01-01")));
    (kindred, market)
}
