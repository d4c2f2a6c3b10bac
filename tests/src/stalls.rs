//! Callers that stall, trickle, idle or cancel must not keep others out.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tonic::Code;

use crate::harness::{Kindred, eventually, json_head, marketplace, read_reply};
use crate::jobs::start_endless_job;

#[test]
fn a_trickling_body_gives_its_place_to_a_new_call_while_a_live_upload_and_a_watch_go_on() {
    let (kindred, _) = marketplace(40, 300);
    let server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--max-in-flight", "3"]);
    let job = start_endless_job(&server);
    let watch = server.send(&json_head("WatchJob"), json!({"id": job}).to_string()).unwrap();
    let body = " ".repeat(1 << 20) + r#"{"events": [{"item": "tea"}]}"#;
    let mut pieces = body.as_bytes().chunks(100);
    let mut live = server.begin(&json_head("RecordEvents"), body.len()).unwrap();
    let mut trickling = server.begin(&json_head("Recommend"), 1 << 20).unwrap();
    eventually(|| server.reports("requests_in_flight 3"));
    eventually(|| {
        live.write_all(pieces.next().unwrap()).unwrap();
        trickling.write_all(b" ").unwrap();
        server.try_call("Recommend", json!({})).is_ok()
    });
    pieces.for_each(|piece| live.write_all(piece).unwrap());
    assert!(read_reply(live).unwrap().2.contains(r#""stored":1"#));
    server.call("CancelJob", json!({"id": job}));
    assert!(read_reply(watch).unwrap().2.lines().last().unwrap().contains("JOB_STATE_CANCELLED"));
}

#[test]
fn a_reader_that_never_reads_loses_its_place_and_until_then_the_server_is_not_ready() {
    let kindred = Kindred::new();
    kindred.import_wordy_items(1_000);
    let server = kindred.serve_with(&["--listen", "127.0.0.1:0", "--max-in-flight", "1"]);
    let batch = json!({"requests": vec![json!({"k": 1_000, "returnAttributes": ["*"]}); 1_000]});
    let _unread = server.send(&json_head("StreamRecommend"), batch.to_string()).unwrap();
    eventually(|| server.reports("requests_in_flight 1") && server.http("GET /readyz", "").unwrap().0 == 503);
    server.refuses("Recommend", json!({}), Code::ResourceExhausted, "in flight");
    eventually(|| server.http("GET /readyz", "").unwrap().0 == 200);
    assert_eq!(server.recommended(json!({})).len(), 10);
}

#[test]
fn idle_connections_make_way_before_the_descriptors_run_out() {
    let kindred = Kindred::on_sqlite();
    let server = kindred.serve_within("ulimit -n 128");
    let body = br#"{"dataset": "new", "events": [{"item": "tea"}]}"#;
    let mut busy = server.begin(&json_head("RecordEvents"), body.len()).unwrap();
    eventually(|| server.reports("requests_in_flight 1"));
    let mut idle = Vec::from_fn(300, |n| {
        let mut socket = TcpStream::connect(&server.address).unwrap();
        socket.write_all([&b""[..], b"POST /", PREFACE][n % 3]).unwrap();
        socket
    });
    assert_eq!(server.http("GET /readyz", "").unwrap().0, 200);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    busy.write_all(body).unwrap();
    assert!(read_reply(busy).unwrap().2.contains(r#""stored":1"#));
}

/// HTTP/2's opening, and its kinds of frame, by RFC 9113.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[test]
fn a_burst_of_cancellations_leaves_the_connection_open() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    // GET over http of /healthz, with the flags that end the headers and the stream.
    let get = |stream| frame(HEADERS, 0b101, stream, b"\x82\x86\x04\x08/healthz");
    let cancel = |stream| frame(RST_STREAM, 0, stream, &8u32.to_be_bytes());
    let burst: Vec<u8> = (1..2_001).step_by(2).flat_map(|stream| [get(stream), cancel(stream)].concat()).collect();
    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket.write_all(&[PREFACE, &frame(SETTINGS, 0, 0, b""), &burst, &get(2_001)].concat()).unwrap();
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).unwrap();
        socket.read_exact(&mut vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize]).unwrap();
        assert_ne!(head[3], GOAWAY);
        if head[3] == HEADERS && head[5..] == 2_001u32.to_be_bytes() {
            break;
        }
    }
}
