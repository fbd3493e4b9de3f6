//! No route answers a stranger, and no secret is left in the open.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use proto::Error;
use proto::auth::{Claims, Rank, Secret, Token, TokenFault};
use proto::job::{AttemptId, JobId, KillJob, ListJobs};
use proto::rpc::Transport;
use proto::worker::ReadLog;
use tests::Cluster;

/// The gateway's routes for browsers and WebHDFS clients, which `/routes` leaves out.
const WEB_ROUTES: [&str; 10] = [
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
fn http(address: &str, method: &str, route: &str, headers: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    let request =
        format!("{method} {route} HTTP/1.0\r\nhost: {address}\r\ncontent-length: 0\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    let answer = String::from_utf8_lossy(&answer);
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}\r\n")
}

#[test]
fn every_route_of_every_server_checks_its_token() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let ours = bearer(cluster.profile().token.reveal());
    let foreign = bearer(Secret::from_bytes([7; 32]).issue(&Claims::new("root", Rank::Server, 0)).reveal());
    for process in cluster.processes() {
        let (status, routes) = http(&process.address, "GET", "/routes", &ours);
        assert!(status == 200 && routes.lines().count() > 5, "{}: {routes}", process.role);
        let web = WEB_ROUTES
            .into_iter()
            .chain(["/webhdfs/v1/?op=LISTSTATUS"])
            .filter(|_| process.role == "gateway");
        for route in routes.lines().chain(web) {
            for stranger in ["", &foreign] {
                let statuses =
                    ["GET", "POST"].map(|method| http(&process.address, method, route, stranger).0);
                let refused = statuses.iter().any(|status| [401, 403].contains(status))
                    && statuses.iter().all(|status| [401, 403, 405].contains(status));
                assert!(refused, "{} {route}: {statuses:?}", process.role);
            }
        }
        assert_eq!(http(&process.address, "GET", "/readyz", &ours), (200, "ready\n".to_owned()));
    }
}

#[tokio::test]
async fn a_revoked_token_no_longer_reaches_jobs_or_logs() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let ann = Transport::new(&Token::new(&cluster.ok(&["admin", "user", "add", "ann"]))).unwrap();
    let [master, worker] = ["mr-master", "mr-worker"].map(|role| {
        cluster.processes().into_iter().find(|process| process.role == role).unwrap().address.parse().unwrap()
    });
    cluster.ok(&["job", "list"]);
    let list = ListJobs { before: None, limit: 1 };
    assert!(ann.call(&master, &list).await.is_ok());

    cluster.ok(&["admin", "user", "revoke", "ann"]);
    let (job, revoked) = (JobId { seconds: 1, serial: 1 }, Some(Error::BadToken(TokenFault::Revoked)));
    let attempt = AttemptId { job, task: "m0".parse().unwrap(), number: 0 };
    assert_eq!(ann.call(&master, &list).await.err(), revoked);
    assert_eq!(ann.call(&master, &KillJob { job }).await.err(), revoked);
    assert_eq!(ann.call(&worker, &ReadLog { attempt, offset: 0, wait: false }).await.err(), revoked);
}

#[test]
fn a_peer_of_another_version_is_told_both_versions() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let master = cluster.process("dfs-master", "m1").address;
    let (_, refusal) = http(&master, "GET", "/healthz", "quern-protocol: 99\r\n");
    assert!(refusal.contains("protocol 1") && refusal.contains("speaks 99"), "{refusal}");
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
