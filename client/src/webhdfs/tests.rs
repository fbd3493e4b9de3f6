//! What a real HDFS cannot be made to do on cue, with a scripted server. `tests/compat` has the real one.

use futures_util::{StreamExt, TryStreamExt};
use proto::{DfsPath, PathFault};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::WebHdfs;
use crate::{Listing, Storage};

/// Answers each request's path and query with the raw HTTP that `script` gives.
async fn server(script: fn(&str) -> String) -> WebHdfs {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("webhdfs://ann@{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let mut connection = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && connection.read_line(&mut head).await.unwrap() > 0 {}
            let target = head.split(' ').nth(1).unwrap().strip_prefix("/webhdfs/v1").unwrap();
            let answer = script(target.strip_suffix("&user.name=ann").unwrap());
            connection.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    WebHdfs::new(&url, None).unwrap()
}

fn answer(status: u16, stated_length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {stated_length}\r\n\r\n{body}")
}

fn reply(status: u16, body: Value) -> String {
    answer(status, body.to_string().len(), &body.to_string())
}

fn exception(status: u16, class: &str) -> String {
    reply(status, json!({ "RemoteException": { "exception": class, "message": class } }))
}

fn status(name: &str, kind: &str, length: u64) -> Value {
    json!({
        "pathSuffix": name, "type": kind, "length": length, "owner": "ann", "group": "ann", "permission": "755",
        "accessTime": 0, "modificationTime": 0, "replication": 3, "fileId": 7,
    })
}

fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

#[tokio::test]
async fn an_old_server_is_listed_whole_and_a_directory_that_vanishes_is_named() {
    let hdfs = server(|request| match request {
        "/?op=LISTSTATUS" => {
            let children = [status("gone", "DIRECTORY", 0), status("open", "FILE", 3)];
            reply(200, json!({ "FileStatuses": { "FileStatus": children } }))
        }
        "/gone?op=LISTSTATUS" => exception(404, "FileNotFoundException"),
        "/open?op=OPEN&offset=2" => answer(200, 4, "cdef"),
        _ => exception(400, "IllegalArgumentException"),
    });
    let found = hdfs.await.list(&path("/"), Listing::TREE.with_extents());
    let found: Vec<_> = found.map_ok(|entry| (entry.path, entry.status.length)).collect().await;
    assert_eq!(found, [Ok((path("/open"), 6)), Err(PathFault::NotFound.at("/gone"))]);
}

#[tokio::test]
async fn a_read_that_breaks_off_goes_on_unless_it_gets_nowhere() {
    let hdfs = server(|request| match request {
        "/good?op=OPEN&offset=0&length=6" => answer(200, 6, "ab"),
        "/good?op=OPEN&offset=2&length=4" => answer(200, 1, "c"),
        "/good?op=OPEN&offset=3&length=3" => answer(200, 3, "def"),
        _ if request.contains("op=OPEN") => answer(200, 6, ""),
        _ => reply(200, json!({ "FileStatus": status("", "FILE", 6) })),
    });
    let hdfs = hdfs.await;
    let read = async |name| {
        let file = hdfs.lookup(&path(name), false).await.unwrap().into();
        hdfs.read_all(file).map_ok(Vec::from).try_concat().await
    };
    assert_eq!(read("/good").await.unwrap(), b"abcdef");
    assert!(matches!(read("/bad").await, Err(proto::Error::Refused { .. })));
}

#[tokio::test]
async fn a_listing_that_repeats_its_page_is_refused() {
    let hdfs = server(|_| {
        let page = json!({ "FileStatuses": { "FileStatus": [status("a", "FILE", 0)] } });
        reply(200, json!({ "DirectoryListing": { "partialListing": page, "remainingEntries": 1 } }))
    });
    let refusal = hdfs.await.list(&path("/"), Listing::CHILDREN).try_next().await.unwrap_err();
    assert!(refusal.to_string().contains("does not advance"), "{refusal}");
}
