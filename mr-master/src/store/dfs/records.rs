//! Values kept in attributes. A long one takes several, numbered from zero.

use bytes::Bytes;
use proto::master::MAX_ATTRIBUTE;
use proto::namespace::{Attributes, Change};
use proto::{DfsPath, Error, Result, rpc};
use serde::Serialize;
use serde::de::DeserializeOwned;

// Each name carries the version of its format.
pub const TICKET: &str = "quern.ticket.v1";
pub const GENERATION: &str = "quern.generation.v1";
pub const ENDING: &str = "quern.ending.v1";
pub const SPEC: &str = "quern.spec.v1";
pub const PART: &str = "quern.part.v1";

pub fn set(path: &DfsPath, name: &str, value: &impl Serialize) -> Vec<Change> {
    set_encoded(path, name, rpc::encode(value))
}

pub fn set_encoded(path: &DfsPath, name: &str, value: Vec<u8>) -> Vec<Change> {
    let piece = |(n, piece)| Change::SetAttribute {
        path: path.clone(),
        name: format!("{name}.{n}"),
        value: Some(Bytes::copy_from_slice(piece)),
    };
    value.chunks(MAX_ATTRIBUTE).enumerate().map(piece).collect()
}

pub fn get<T: DeserializeOwned>(attributes: &Attributes, name: &str) -> Result<Option<T>> {
    let pieces: Vec<&[u8]> =
        (0..).map_while(|n| Some(&attributes.get(&format!("{name}.{n}"))?[..])).collect();
    let decode = || rpc::decode(&pieces.concat()).map_err(|error| Error::damaged(name, error));
    (!pieces.is_empty()).then(decode).transpose()
}

pub fn require<T: DeserializeOwned>(attributes: &Attributes, name: &str) -> Result<T> {
    get(attributes, name)?.ok_or_else(|| Error::damaged(name, "it is missing"))
}
