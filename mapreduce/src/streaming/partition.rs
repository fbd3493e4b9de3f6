//! Hadoop's partition functions, so that each key lands in the same part file as there.

use super::key_fields::KeyFields;

#[derive(Debug, Clone)]
pub(super) enum HadoopHash {
    /// `HashPartitioner` over a text key.
    Text,
    /// `HashPartitioner` over the byte offsets that an identity mapper passes on as keys.
    Offset,
    /// `KeyFieldBasedPartitioner`.
    Fields(Option<Box<KeyFields>>),
}

impl HadoopHash {
    pub fn partition(&self, key: &[u8], partitions: u32) -> u32 {
        let hash = match self {
            Self::Text => hash_bytes(1, key),
            Self::Offset => String::from_utf8_lossy(key).parse().unwrap_or(0_u64) as i32,
            // This partitioner sees the key as a Java string.
            Self::Fields(Some(fields)) => {
                fields.parts(String::from_utf8_lossy(key).as_bytes()).fold(0, hash_bytes)
            }
            Self::Fields(None) => String::from_utf8_lossy(key).encode_utf16().map(i32::from).fold(0, step),
        };
        (hash & i32::MAX) as u32 % partitions
    }
}

fn hash_bytes(seed: i32, bytes: &[u8]) -> i32 {
    bytes.iter().map(|&byte| i32::from(byte as i8)).fold(seed, step)
}

fn step(hash: i32, unit: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_where_hadoop_puts_them() {
        let first_field = HadoopHash::Fields(KeyFields::parse("-k1,1", b"\t").unwrap().map(Box::new));
        for (key, of_3, of_10, by_field) in
            [("", 1, 1, 0), ("a", 2, 8, 7), ("hello", 2, 3, 2), ("hadoop", 1, 8, 7), ("é", 2, 1, 0)]
        {
            assert_eq!(HadoopHash::Text.partition(key.as_bytes(), 3), of_3, "{key}");
            assert_eq!(HadoopHash::Text.partition(key.as_bytes(), 10), of_10, "{key}");
            assert_eq!(first_field.partition(format!("{key}\trest").as_bytes(), 10), by_field, "{key}");
        }
        assert_eq!(HadoopHash::Fields(None).partition("é".as_bytes(), 1000), 0xE9);
    }
}
