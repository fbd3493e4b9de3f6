//! No route answers a stranger, and no secret is left in the open.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use proto::auth::{Claims, Rank, Secret};
use tests::{Cluster, Process, wait_until};

/// The gateway's routes for browsers and WebHDFS clients, which `/routes` leaves out.
const WEB_ROUTES: [&str; 12] = [
    "/webhdfs/v1/?op=LISTSTATUS",
    "/webhdfs/v1/?op=GETHOMEDIRECTORY",
    "/api/cluster",
    "/api/entry",
    "/api/list",
    "/api/ticket",
    "/api/jobs",
    "/api/job",
    "/api/attempts",
    "/api/attempt",
    "/api/explain",
    "/api/kill",
];

/// The status and the rest of the answer.
pub fn http(address: &str, method: &str, route: &str, headers: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    let request =
        format!("{method} {route} HTTP/1.0\r\nhost: {address}\r\ncontent-length: 0\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    let answer = String::from_utf8_lossy(&answer);
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}\r\n")
}

/// Asserts that no route of `process` answers a request with these headers.
#[track_caller]
pub fn assert_refuses(cluster: &Cluster, process: &Process, headers: &str) {
    let (status, routes) =
        http(&process.address, "GET", "/routes", &bearer(cluster.profile().token.reveal()));
    assert!(status == 200 && routes.lines().count() > 5, "{}: {routes}", process.role);
    for route in routes.lines().chain(WEB_ROUTES.into_iter().filter(|_| process.role == "gateway")) {
        let statuses = ["GET", "POST"].map(|method| http(&process.address, method, route, headers).0);
        let refused = statuses.iter().any(|status| [401, 403].contains(status))
            && statuses.iter().all(|status| [401, 403, 405].contains(status));
        assert!(refused, "{} {route}: {statuses:?}", process.role);
    }
}

#[test]
fn every_route_of_every_server_checks_its_token() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let ours = bearer(cluster.profile().token.reveal());
    let foreign = bearer(Secret::from_bytes([7; 32]).issue(&Claims::new("root", Rank::Server, 0)).reveal());
    for process in cluster.processes() {
        assert_refuses(&cluster, &process, "");
        assert_refuses(&cluster, &process, &foreign);
        assert_eq!(http(&process.address, "GET", "/readyz", &ours), (200, "ready\n".to_owned()));
    }
}

#[test]
fn every_route_of_every_server_refuses_a_revoked_token() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let add = || bearer(cluster.ok(&["admin", "user", "add", "ann", "--admin"]).trim());
    let metrics = |process: &Process, token: &str| http(&process.address, "GET", "/metrics", token).0;
    let (processes, old) = (cluster.processes(), add());
    assert!(processes.iter().all(|process| metrics(process, &old) == 200));

    cluster.ok(&["admin", "user", "revoke", "ann"]);
    let new = add();
    for process in &processes {
        assert_refuses(&cluster, process, &old);
        assert_eq!(metrics(process, &new), 200);
    }

    // With no master to ask, a restarted server remembers.
    cluster.ok(&["down"]);
    let serve = ["serve", "--dir", ".home/local/n1", "--roles", "chunkserver"];
    let mut alone = cluster.command(&serve).spawn().unwrap();
    let chunkserver = cluster.process("chunkserver", "n1");
    wait_until("it to listen", || TcpStream::connect(&chunkserver.address).is_ok());
    assert_eq!([&old, &new].map(|token| metrics(&chunkserver, token)), [401, 200]);
    alone.kill().unwrap();
    alone.wait().unwrap();
}

#[test]
fn a_revoked_users_job_is_killed() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a line");
    cluster.process("mr-worker", "n1").stop();
    let ann = cluster.ok(&["admin", "user", "add", "ann"]);
    let submit = ["job", "run", "wordcount", "--input", "/in", "--output", "out", "--detach"];
    let job = tests::Run::of(cluster.command(&submit).env("DFS_TOKEN", ann), b"").ok();
    cluster.ok(&["admin", "user", "revoke", "ann"]);
    let report = cluster.run(&["job", "wait", job.trim(), "--json"]).json();
    assert_eq!(report["failure"]["message"], "killed by the revocation of its user");
}

#[test]
fn a_peer_of_another_version_is_told_both_versions() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let master = cluster.process("dfs-master", "m1").address;
    let (_, refusal) = http(&master, "GET", "/healthz", "quern-protocol: 99\r\n");
    let ours = format!("protocol {}", proto::rpc::PROTOCOL_VERSION);
    assert!(refusal.contains(&ours) && refusal.contains("speaks 99"), "{refusal}");
}

#[test]
fn a_wrong_token_is_one_line_and_secrets_are_private() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let foreign = Secret::from_bytes([7; 32]).issue(&Claims::new("root", Rank::Admin, 0));
    for token in ["nonsense", foreign.reveal()] {
        let error =
            tests::Run::of(cluster.command(&["mkdir", "/mine"]).env("DFS_TOKEN", token), b"").failed();
        assert!(error.contains("token") && error.lines().count() == 1, "{error}");
    }
    assert!(!cluster.ok(&["ls", "/"]).contains("mine"));

    for secret in ["profile.toml", "local/m1/keys", "local/n1/keys"] {
        assert_eq!(
            cluster.home().join(secret).metadata().unwrap().permissions().mode() & 0o777,
            0o600,
            "{secret}"
        );
    }
    assert_eq!(cluster.shell("grep -rl qn1_ .home/local/*/logs || true").ok(), "");
}

#[test]
fn callers_that_stall_hold_up_nobody() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let token = bearer(cluster.profile().token.reveal());
    let beginnings = [
        String::new(),
        "POST /fs/stat HTTP/1.1\r\nhost:".to_owned(),
        format!("POST /fs/stat HTTP/1.1\r\nhost: quern\r\n{token}content-length: 9\r\n\r\nhalf"),
    ];
    let mut stalled = Vec::new();
    for process in cluster.processes() {
        for beginning in beginnings.iter().cycle().take(60) {
            let mut socket = TcpStream::connect(&process.address).unwrap();
            socket.write_all(beginning.as_bytes()).unwrap();
            stalled.push(socket);
        }
    }
    cluster.put("/words", "grist");
    assert_eq!(cluster.ok(&["job", "run", "wordcount", "--input", "/words", "--output", "-"]), "grist\t1\n");
    let gateway = cluster.process("gateway", "m1").address;
    assert_eq!(http(&gateway, "GET", "/webhdfs/v1/words?op=OPEN&data=true", &token), (200, "grist".into()));
}
