//! The transport against real listeners on loopback.
#![cfg(test)]

use std::net::TcpListener;
use std::time::Duration;

use proto::auth::{Claims, Rank, Secret, TokenFault};
use proto::rpc::{Leader, Listener, Transport};
use proto::{Address, Error, Host, Join, Server, call, download};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct WhoAnswers;
call!(WhoAnswers => Address, "/who", User);

#[derive(Serialize, Deserialize)]
struct WhoAnswersInTime;
call!(WhoAnswersInTime => Address, "/who", User, Duration::from_millis(50));

#[derive(Serialize, Deserialize)]
struct NameInTime;
download!(NameInTime, "/who", User, Duration::from_millis(50));

#[derive(Clone)]
enum Manner {
    Leads,
    Follows(Address),
    Hangs,
}

fn start(secret: &Secret, manner: Manner) -> Address {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address::from(socket.local_addr().unwrap());
    let server = Server { node: "n1".into(), rack: "r1".into(), address: address.clone() };
    let host = Host::new(server, "unused".into(), secret.clone(), Vec::new()).unwrap();
    let routes =
        host.routes((address.clone(), manner)).call(async |(me, manner), _, WhoAnswers| match manner {
            Manner::Leads => Ok(me),
            Manner::Follows(leader) => Err(Error::NotLeader { leader: Some(leader) }),
            Manner::Hangs => std::future::pending().await,
        });
    tokio::spawn(async move { Listener::for_host(socket, &host)?.serve(routes, &host.shutdown).await });
    address
}

fn caller(secret: &Secret, rank: Rank) -> Transport {
    Transport::new(&secret.issue(&Claims::new("ann", rank, 0))).unwrap()
}

#[tokio::test]
async fn a_call_finds_the_leader_past_a_silent_master_and_a_follower() {
    let secret = Secret::generate().unwrap();
    let leader = start(&secret, Manner::Leads);
    let known = vec![start(&secret, Manner::Hangs), start(&secret, Manner::Follows(leader.clone()))];
    let group = Leader::new(caller(&secret, Rank::User), known);
    assert_eq!(group.call(&WhoAnswers).await.as_ref(), Ok(&leader));
    assert_eq!(group.addresses()[0], leader);
}

#[tokio::test]
async fn a_server_that_never_answers_times_out_alone_or_in_a_group() {
    let secret = Secret::generate().unwrap();
    let (silent, caller) = (start(&secret, Manner::Hangs), caller(&secret, Rank::User));
    let late = Some(Error::TimedOut { address: silent.clone(), seconds: 0 });
    assert_eq!(caller.call(&silent, &WhoAnswersInTime).await.err(), late);
    assert_eq!(caller.download(&silent, &NameInTime).await.err(), late);
    let group = Leader::new(caller, vec![silent]).with_patience(Duration::from_millis(200));
    assert_eq!(group.call(&WhoAnswersInTime).await.err(), late);
}

#[tokio::test]
async fn a_closed_port_is_reported_without_waiting() {
    let secret = Secret::generate().unwrap();
    // Bound and not listening: the port refuses, and nothing else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let group = Leader::new(caller(&secret, Rank::User), vec![closed.local_addr().unwrap().into()]);
    let outcome = group.with_patience(Duration::from_secs(1 << 20)).call(&WhoAnswers).await;
    assert!(matches!(outcome, Err(Error::Unreachable { .. })), "{outcome:?}");
}

#[tokio::test]
async fn a_foreign_token_and_a_low_rank_are_refused() {
    let secret = Secret::generate().unwrap();
    let server = start(&secret, Manner::Leads);
    let stranger = caller(&Secret::generate().unwrap(), Rank::Server);
    assert_eq!(stranger.call(&server, &WhoAnswers).await, Err(Error::BadToken(TokenFault::Foreign)));
    assert!(matches!(caller(&secret, Rank::Admin).call(&server, &Join).await, Err(Error::Forbidden { .. })));
    assert!(caller(&secret, Rank::Server).call(&server, &Join).await.is_ok());
}

#[tokio::test]
async fn a_token_trusts_only_its_own_clusters_certificates() {
    let (ours, theirs) = (Secret::generate_with_tls().unwrap(), Secret::generate_with_tls().unwrap());
    let (our_server, their_server) = (start(&ours, Manner::Leads), start(&theirs, Manner::Leads));
    let caller = caller(&ours, Rank::User);
    assert_eq!(caller.call(&our_server, &WhoAnswers).await.as_ref(), Ok(&our_server));
    let refusal = caller.call(&their_server, &WhoAnswers).await.unwrap_err().to_string();
    assert!(refusal.contains("certificate"), "{refusal}");
}
