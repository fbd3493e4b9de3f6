//! The order in which a reader tries a chunk's replicas.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock};

use proto::{ChunkId, Server};

use super::local::is_here;
use crate::Client;

static HOST_NAME: LazyLock<Vec<u8>> =
    LazyLock::new(|| rustix::system::uname().nodename().to_bytes().to_vec());

/// Nearest first, but those that gave trouble last.
///
/// Equals are ordered by a hash. Chunks and machines then spread over the replicas, while one machine that reads a
/// chunk again goes back to the replica that has it in memory.
pub fn rank(client: &Client, chunk: ChunkId, replicas: &mut [Arc<Server>]) {
    let (slow, hasher) = (client.data().slow.list(), BuildHasherDefault::<DefaultHasher>::new());
    replicas.sort_by_cached_key(|server| {
        let distance = (!is_here(client, server), client.rack() != Some(&server.rack));
        (slow.contains(&server.node), distance, hasher.hash_one((chunk, &server.node, &*HOST_NAME)))
    });
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proto::auth::{Claims, Rank, Secret};

    use super::*;

    fn client() -> Client {
        Client::new(Vec::new(), &Secret::from_bytes([1; 32]).issue(&Claims::new("ann", Rank::User, 0)))
            .unwrap()
    }

    /// Each host is a node of the same name.
    fn first(client: &Client, chunk: u64, hosts: [&str; 3]) -> String {
        let mut replicas = hosts.map(|host| {
            Arc::new(Server {
                node: host.into(),
                rack: "r1".into(),
                address: format!("{host}:1").parse().unwrap(),
            })
        });
        rank(client, ChunkId(chunk), &mut replicas);
        replicas[0].node.to_string()
    }

    #[test]
    fn a_chunk_is_read_again_from_the_same_replica_and_chunks_spread_over_all() {
        let choices = |hosts| Vec::from_iter((0..100).map(|chunk| first(&client(), chunk, hosts)));
        assert_eq!(choices(["a", "b", "c"]), choices(["c", "a", "b"]));
        assert_eq!(BTreeSet::from_iter(choices(["a", "b", "c"])).len(), 3);
    }

    #[test]
    fn a_replica_on_this_machine_comes_first_until_it_gives_trouble() {
        let (client, hosts) = (client(), ["a", "localhost", "c"]);
        assert!((0..20).all(|chunk| first(&client, chunk, hosts) == "localhost"));
        client.data().slow.add("localhost".into());
        assert!((0..20).all(|chunk| first(&client, chunk, hosts) != "localhost"));
    }
}
