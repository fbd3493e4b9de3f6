//! WebHDFS as its clients see it, byte for byte on the wire. `tests/compat` runs the real clients.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Child;

use serde_json::{Value, json};
use tests::{Cluster, seeded_bytes, wait_for, wait_until};

struct Gateway {
    cluster: Cluster,
    address: String,
    token: String,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Gateway {
    fn start() -> Self {
        let cluster = Cluster::start(&["--chunk-size", "64K"]);
        Self {
            address: cluster.process("gateway", "m1").address,
            token: cluster.profile().token.reveal().to_owned(),
            cluster,
        }
    }

    fn url(&self, request: &str) -> String {
        format!("http://{}/webhdfs/v1{request}&delegation={}", self.address, self.token)
    }

    /// Both steps of an operation, if it has two.
    fn call(&self, method: &str, request: &str, body: &[u8]) -> Answer {
        let first = http(method, &self.url(request), b"");
        if first.status == 307 { http(method, first.header("location"), body) } else { first }
    }

    #[track_caller]
    fn json(&self, method: &str, request: &str) -> Value {
        let answer = self.call(method, request, b"");
        assert_eq!(answer.status, 200, "{request}: {}", answer.body.escape_ascii());
        answer.json()
    }

    #[track_caller]
    fn create(&self, path: &str, contents: &[u8]) {
        let answer = self.call("PUT", &format!("{path}?op=CREATE"), contents);
        assert_eq!(answer.status, 201, "{}", answer.body.escape_ascii());
    }

    #[track_caller]
    fn read(&self, path: &str, range: &str) -> Vec<u8> {
        let answer = self.call("GET", &format!("{path}?op=OPEN{range}"), b"");
        assert_eq!(answer.status, 200, "{}", answer.body.escape_ascii());
        answer.body
    }

    #[track_caller]
    fn names(&self, path: &str) -> Vec<String> {
        suffixes(&self.json("GET", &format!("{path}?op=LISTSTATUS")))
    }
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }

    fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), "application/json");
        serde_json::from_slice(&self.body).unwrap()
    }

    fn exception(&self) -> (u16, String) {
        (self.status, self.json()["RemoteException"]["exception"].as_str().unwrap().to_owned())
    }
}

fn suffixes(listing: &Value) -> Vec<String> {
    let statuses = listing["FileStatuses"]["FileStatus"].as_array().unwrap();
    statuses.iter().map(|status| status["pathSuffix"].as_str().unwrap().to_owned()).collect()
}

/// Sends a request's head. Version 1.0 makes the answer end where the connection does.
fn begin(method: &str, url: &str, headers: &str, length: usize) -> TcpStream {
    let (address, target) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("{method} /{target} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

fn finish(mut stream: TcpStream) -> Answer {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let body = bytes.split_off(bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(bytes).unwrap();
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

fn http(method: &str, url: &str, body: &[u8]) -> Answer {
    let mut stream = begin(method, url, "", body.len());
    stream.write_all(body).unwrap();
    finish(stream)
}

#[test]
fn bytes_go_in_and_come_out_whole_or_by_range() {
    let gateway = Gateway::start();
    let bytes = seeded_bytes(1, 200_000);
    gateway.create("/a/file", &bytes);
    assert_eq!(gateway.cluster.cat("/a/file"), bytes);
    assert_eq!(gateway.read("/a/file", ""), bytes);
    assert_eq!(gateway.read("/a/file", "&offset=65000&length=1000"), bytes[65_000..66_000]);
    assert_eq!(gateway.read("/a/file", "&OFFSET=199999&length=18446744073709551615"), bytes[199_999..]);
    gateway.create("/empty", b"");
    assert_eq!(gateway.read("/empty", ""), b"");

    let blocks = gateway.json("GET", "/a/file?op=GETFILEBLOCKLOCATIONS&offset=65536&length=65537");
    let blocks = blocks["BlockLocations"]["BlockLocation"].as_array().unwrap();
    assert_eq!(blocks.iter().map(|block| &block["offset"]).collect::<Vec<_>>(), [65_536, 131_072]);
    let holder = json!(gateway.cluster.process("chunkserver", "n2").address);
    assert!(blocks[0]["names"].as_array().unwrap().contains(&holder));

    let mut broken = begin("PUT", &gateway.url("/a/file?op=CREATE&overwrite=True&data=true"), "", 300_000);
    broken.write_all(&[0; 150_000]).unwrap();
    broken.shutdown(Shutdown::Write).unwrap();
    broken.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(gateway.read("/a/file", ""), bytes, "a broken upload replaces nothing");
}

#[test]
fn appends_to_one_saved_location_land_in_order_in_one_chunk() {
    let gateway = Gateway::start();
    gateway.create("/log", b"");
    let location = gateway.json("POST", "/log?op=APPEND&noredirect=true")["Location"].take();
    let lines: Vec<_> = (0..200).map(|number| format!("line {number}\n")).collect();
    for line in &lines {
        assert_eq!(http("POST", location.as_str().unwrap(), line.as_bytes()).status, 200);
    }
    assert_eq!(gateway.read("/log", ""), lines.concat().as_bytes());
    let located = gateway.json("GET", "/log?op=GET_BLOCK_LOCATIONS");
    assert_eq!(located["LocatedBlocks"]["locatedBlocks"].as_array().unwrap().len(), 1);
}

#[test]
fn names_are_decoded_once_and_listed_in_pages() {
    let gateway = Gateway::start();
    let encoded = ["c+d", "c%20d", "5%25", "c%2520d", "%22%C3%A9:%3F"];
    for name in encoded {
        gateway.create(&format!("/odd/{name}"), name.as_bytes());
    }
    assert_eq!(gateway.names("/odd/"), ["\"é:?", "5%", "c d", "c%20d", "c+d"]);
    for name in encoded {
        assert_eq!(gateway.read(&format!("/odd/{name}"), ""), name.as_bytes());
    }
    assert_eq!(gateway.names("/odd/c+d"), [""]);

    let names: Vec<_> = (0..1001).map(|number| format!("{number:04}")).collect();
    names.iter().for_each(|name| _ = gateway.cluster.file(&format!("many/{name}"), ""));
    gateway.cluster.ok(&["put", "many", "/many"]);
    assert_eq!(gateway.names("/many"), names);
    for (after, expected, more) in [("", &names[..1000], true), ("0999", &names[1000..], false)] {
        let page = gateway.json("GET", &format!("/many?op=LISTSTATUS_BATCH&startAfter={after}"));
        assert_eq!(suffixes(&page["DirectoryListing"]["partialListing"]), expected);
        assert_eq!(page["DirectoryListing"]["remainingEntries"] != 0, more);
    }
}

#[test]
fn changes_and_refusals_are_answered_as_hdfs_answers_them() {
    let gateway = Gateway::start();
    for path in ["/d/a", "/d/b", "/c", "/e"] {
        gateway.create(path, b"123");
    }
    for (method, request, status, class) in [
        ("GET", "/none?op=GETFILESTATUS", 404, "FileNotFound"),
        ("GET", "/c/below?op=GETFILESTATUS", 404, "FileNotFound"),
        ("GET", "/none?op=LISTSTATUS", 404, "FileNotFound"),
        ("GET", "/d?op=OPEN", 404, "FileNotFound"),
        ("GET", "/c?op=OPEN&offset=3", 403, "IO"),
        ("GET", "/c?op=OPEN&offset=-1", 400, "IllegalArgument"),
        ("GET", "/c?op=DELETE", 400, "IllegalArgument"),
        ("GET", "/%FF?op=GETFILESTATUS", 400, "IllegalArgument"),
        ("GET", "/c?op=GETFILESTATUS&doas=another", 403, "AccessControl"),
        ("PUT", "/c?op=CREATE", 403, "FileAlreadyExists"),
        ("PUT", "/d?op=CREATE&overwrite=true", 403, "FileAlreadyExists"),
        ("PUT", "/c/below?op=CREATE", 403, "ParentNotDirectory"),
        ("PUT", "/none/x?op=CREATE&createparent=false", 404, "FileNotFound"),
        ("PUT", "/c?op=MKDIRS", 403, "FileAlreadyExists"),
        ("PUT", "/c?op=RENAME&destination=/e&renameoptions=NONE", 403, "FileAlreadyExists"),
        ("POST", "/none?op=APPEND", 404, "FileNotFound"),
        ("POST", "/c?op=TRUNCATE&newlength=4", 400, "IllegalArgument"),
        ("DELETE", "/?op=DELETE", 403, "PathIsNotEmptyDirectory"),
        ("DELETE", "/d?op=DELETE", 403, "PathIsNotEmptyDirectory"),
    ] {
        let answer = gateway.call(method, request, &[0; 100_000]);
        assert_eq!(answer.exception(), (status, format!("{class}Exception")), "{method} {request}");
    }
    for (method, request, done) in [
        ("PUT", "/d?op=MKDIRS", true),
        ("PUT", "/none?op=RENAME&destination=/x", false),
        ("PUT", "/c?op=RENAME&destination=/none/x", false),
        ("PUT", "/c?op=RENAME&destination=/e", false),
        ("PUT", "/d?op=RENAME&destination=/d/below", false),
        ("PUT", "/c?op=RENAME&destination=/d", true),
        ("PUT", "/e?op=RENAME&destination=/d/c&renameoptions=OVERWRITE", true),
        ("PUT", "/d?op=SETREPLICATION&replication=2", false),
        ("PUT", "/d/a?op=SETREPLICATION&replication=2", true),
        ("POST", "/d/b?op=TRUNCATE&newlength=1", true),
        ("DELETE", "/none?op=DELETE", false),
        ("DELETE", "/?op=DELETE&recursive=true", false),
    ] {
        assert_eq!(gateway.json(method, request), json!({ "boolean": done }), "{method} {request}");
    }
    for (method, request) in [
        ("PUT", "/d/a?op=SETPERMISSION&permission=1750"),
        ("PUT", "/d/a?op=SETOWNER&owner=ann&group=staff"),
        ("PUT", "/d/a?op=SETTIMES&modificationtime=1234&accesstime=-1"),
    ] {
        assert_eq!(gateway.call(method, request, b"").status, 200, "{request}");
    }
    let status = gateway.json("GET", "/d/a?op=getfilestatus")["FileStatus"].take();
    let fields = ["type", "length", "replication", "permission", "owner", "group", "modificationTime"];
    assert_eq!(
        json!(fields.map(|field| &status[field])),
        json!(["FILE", 3, 2, "1750", "ann", "staff", 1234])
    );
    let summary = gateway.json("GET", "/d?op=GETCONTENTSUMMARY")["ContentSummary"].take();
    assert_eq!(
        ["fileCount", "length", "spaceConsumed", "quota"].map(|field| &summary[field]),
        [3, 7, 18, -1]
    );
}

#[test]
fn every_request_needs_the_token_and_redirects_stay_reachable() {
    let gateway = Gateway::start();
    gateway.create("/file", b"secret");
    let open = format!("http://{}/webhdfs/v1/file?op=OPEN", gateway.address);
    for credential in ["", "&user.name=root", "&delegation=wrong", "&data=true"] {
        assert_eq!(
            http("GET", &format!("{open}{credential}"), b"").exception(),
            (403, "SecurityException".into())
        );
    }
    let hadoop_form = gateway.json("GET", "/?op=GETDELEGATIONTOKEN")["Token"]["urlString"].take();
    let answer = http("GET", &format!("{open}&data=true&delegation={}", hadoop_form.as_str().unwrap()), b"");
    assert_eq!(answer.body, b"secret");

    let headers = format!("Host: tunnel.example:8080\r\nAuthorization: Bearer {}\r\n", gateway.token);
    let redirect = finish(begin("GET", &open, &headers, 0));
    assert_eq!(redirect.header("location"), "http://tunnel.example:8080/webhdfs/v1/file?op=OPEN&data=true");
}

#[test]
fn a_read_is_sent_to_a_live_gateway_on_a_replicas_node() {
    struct Served(Child);
    impl Drop for Served {
        fn drop(&mut self) {
            self.0.kill().unwrap();
            self.0.wait().unwrap();
        }
    }

    let gateway = Gateway::start();
    gateway.create("/file", b"near");
    let node = gateway.cluster.home().join("local/n2");
    let serve = ["serve", "--roles", "gateway", "--dir", node.to_str().unwrap()];
    // A cluster has as many gateways as machines.
    for name in (0..33).map(|number| format!("g{number}")) {
        let _earlier = Served(gateway.cluster.command(&serve).args(["--node", &name]).spawn().unwrap());
        let entry = format!("/.quern/gateways/{name}");
        wait_until("a gateway to be listed", || gateway.cluster.run(&["test", "-e", &entry]).code == Some(0));
    }
    let second = Served(gateway.cluster.command(&serve).spawn().unwrap());
    let stays =
        || http("GET", &gateway.url("/file?op=OPEN"), b"").header("location").contains(&gateway.address);
    wait_until("a redirect to the second gateway", || !stays());
    assert_eq!(gateway.read("/file", ""), b"near");
    drop(second);
    wait_until("the dead gateway to be passed over", || (0..30).all(|_| stays()));
}

#[test]
fn a_download_outlasts_the_token_that_began_it() {
    let mut gateway = Gateway::start();
    // Far more than sockets hold, so that most chunks are fetched late.
    let bytes = seeded_bytes(9, 20 << 20);
    gateway.cluster.feed(&["put", "-l", "-", "/large"], &bytes).ok();
    let download = wait_for("a download to begin in time", || {
        gateway.token = gateway.cluster.ok(&["admin", "user", "add", "ann", "--expires", "1s"]).trim().into();
        let download = begin("GET", &gateway.url("/large?op=OPEN&data=true"), "", 0);
        let mut status = [0; 12];
        download.peek(&mut status).unwrap();
        status.ends_with(b"200").then_some(download)
    });
    wait_until("the token to expire", || gateway.call("GET", "/large?op=GETFILESTATUS", b"").status == 403);
    assert!(finish(download).body == bytes);
}
