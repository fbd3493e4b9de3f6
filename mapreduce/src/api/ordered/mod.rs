//! A serde format whose bytes sort as derived `Ord` does.
//!
//! Primitives use the [standard encoding](super::encoding). Fields follow one another, an enum starts with
//! its variant's number, and each item of an option, sequence or map has a true before it, with a false
//! after the last.

mod read;
mod write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::data::{Data, DataError, Emit, Encode, Result};

/// Any serde type as a key or a value.
///
/// As keys, they sort as `#[derive(Ord)]` would sort them. Text output shows them as JSON. The encoding has
/// no field names, so `flatten`, `untagged` and `skip_serializing_if` give an error; and a key should hold
/// no `HashMap`, whose order differs between equal maps.
///
/// ```
/// use mapreduce::{Data, Encode, Serde};
///
/// #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Visit {
///     page: String,
///     seconds: Option<u32>,
/// }
///
/// let visit = Serde(Visit { page: "/".into(), seconds: Some(4) });
/// assert_eq!(Serde::from_bytes(visit.encoded(&mut Vec::new())?)?, visit);
/// assert_eq!(visit.to_text(&mut Vec::new())?, br#"{"page":"/","seconds":4}"#);
/// # Ok::<(), mapreduce::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serde<T>(pub T);

impl<T: Serialize> Encode for Serde<T> {
    fn encode(&self, out: &mut Vec<u8>, _: bool) -> Result<()> {
        self.0.serialize(&mut write::Writer(out))
    }

    fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(out, &self.0).map_err(DataError::new)
    }
}

impl<T: Serialize + DeserializeOwned + Clone + 'static> Data for Serde<T> {
    fn decode(input: &mut &[u8], _: bool) -> Result<Self> {
        Deserialize::deserialize(&mut read::Reader(input)).map(Serde)
    }
}

impl<T: Serialize> Emit<Serde<T>> for Serde<T> {
    fn into_data(self) -> Self {
        self
    }
}

impl serde::ser::Error for DataError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        DataError::new(message)
    }
}

impl serde::de::Error for DataError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        DataError::new(message)
    }
}
