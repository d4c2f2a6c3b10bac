use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::Channel;

/// Built by the same `cargo test` that built this.
pub fn binary() -> PathBuf {
    let executable = std::env::current_exe().unwrap();
    executable.ancestors().nth(2).unwrap().join(format!("kindred{}", std::env::consts::EXE_SUFFIX))
}

pub type Row = BTreeMap<String, String>;

pub fn parse_csv(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// A working folder with a data folder in it.
pub struct Kindred(TempDir);

impl Kindred {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), content).unwrap();
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(words).current_dir(self.folder()).env("KINDRED_DATA", "data");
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

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.folder().join("data/default.sqlite")).unwrap()
    }

    pub fn serve(&self) -> Server {
        let mut child = self.command(&["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.find_map(|line| line.strip_prefix("listening on ").map(String::from)).unwrap();
        std::thread::spawn(move || lines.for_each(drop));
        Server { child, address }
    }
}

/// Killed without warning when it is dropped.
pub struct Server {
    child: Child,
    pub address: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Server {
    pub async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.address)).unwrap().connect().await.unwrap()
    }

    /// Calls a method through JSON. An error is its gRPC code and message.
    pub fn try_call(&self, method: &str, request: Value) -> Result<Value, (tonic::Code, String)> {
        let service = match method {
            "Recommend" | "Rank" | "Predict" | "Explain" | "ListBundles" => "RecommendationService",
            "FindSegments" => "SegmentService",
            _ if ["Placement", "Experiment", "Impressions", "Values"].iter().any(|word| method.contains(word)) => {
                "PlacementService"
            }
            "Evaluate" | "CheckData" => "EvaluationService",
            _ if ["Train", "Job", "Model", "Schedule"].iter().any(|word| method.contains(word)) => "ModelService",
            _ => "DataService",
        };
        let (mut socket, body) = (TcpStream::connect(&self.address).unwrap(), request.to_string());
        let head = format!("POST /kindred.v1.{service}/{method} HTTP/1.0\r\ncontent-type: application/json");
        socket.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        let last: Value = serde_json::from_str(body.lines().last().unwrap()).unwrap();
        match head.contains(" 200 ") {
            true => Ok(last),
            false => Err(((last["code"].as_i64().unwrap() as i32).into(), last["message"].as_str().unwrap().into())),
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
pub fn marketplace(freelancers: usize, jobs: usize) -> (Kindred, kindred::demo::marketplace::Marketplace) {
    let (kindred, mut market) = (Kindred::new(), kindred::demo::marketplace::Marketplace::new(freelancers, 7));
    kindred.import("items", market.items_csv());
    kindred.import("events", market.events_csv(jobs, time("2026-01-01")));
    (kindred, market)
}
