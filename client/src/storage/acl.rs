//! POSIX ACLs, which HDFS and local files have and a copy does not keep.
//!
//! A file with an ACL shows the ACL's mask as its group's bits. The mask only caps the other entries, and may be far
//! more than the group has. An entry may also give someone less than everyone else gets.

/// What bears on a copy's mode. Each holds `rwx` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclEntry {
    OwningGroup(u16),
    NamedUser(u16),
    NamedGroup(u16),
    /// One that the mode already shows, or that only new children inherit.
    Irrelevant,
}

/// The start of Linux's `system.posix_acl_access`: its version.
const XATTR_VERSION: [u8; 4] = 2u32.to_le_bytes();

impl AclEntry {
    /// Reads HDFS's form, such as `user:ann:r-x`.
    pub fn parse(text: &str) -> Option<Self> {
        let (holder, letters) = text.rsplit_once(':')?;
        let has = |letter, bit| if letters.contains(letter) { bit } else { 0 };
        let bits = has('r', 4) | has('w', 2) | has('x', 1);
        match holder.split_once(':')? {
            ("group", "") => Some(Self::OwningGroup(bits)),
            ("default", _) | ("user" | "mask" | "other", "") => Some(Self::Irrelevant),
            ("user", _) => Some(Self::NamedUser(bits)),
            ("group", _) => Some(Self::NamedGroup(bits)),
            _ => None,
        }
    }

    /// Reads Linux's form, in which each entry is a tag, its bits and an id.
    pub fn from_xattr(value: &[u8]) -> Option<Vec<Self>> {
        let (entries, rest) = value.strip_prefix(&XATTR_VERSION)?.as_chunks::<8>();
        let entry = |&[tag, _, bits, ..]: &[u8; 8]| match tag {
            0x02 => Self::NamedUser(bits.into()),
            0x04 => Self::OwningGroup(bits.into()),
            0x08 => Self::NamedGroup(bits.into()),
            _ => Self::Irrelevant,
        };
        rest.is_empty().then(|| entries.iter().map(entry).collect())
    }
}

/// The widest mode that gives nobody more than `mode` and `acl` together do.
pub fn narrow(mode: u16, acl: impl IntoIterator<Item = AclEntry>) -> u16 {
    let mask = (mode >> 3) & 0o7;
    let (mut group, mut other) = (mask, mode & 0o7);
    for entry in acl {
        match entry {
            AclEntry::OwningGroup(bits) => group &= bits,
            // Without the entry, this user counts as one of the group or of the others.
            AclEntry::NamedUser(bits) => {
                group &= bits;
                other &= bits & mask;
            }
            AclEntry::NamedGroup(bits) => other &= bits & mask,
            AclEntry::Irrelevant => {}
        }
    }
    (mode & !0o77) | (group << 3) | other
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_gains_when_the_acl_goes() {
        let cases = [
            (0o640, "user:ann:r-- group::---", 0o600),
            (0o1770, "user:ann:rwx group::r-x", 0o1750),
            (0o644, "user:ann:--- group::r--", 0o600),
            (0o644, "group:interns:--- group::r--", 0o640),
            (0o604, "user:ann:r-- group::r--", 0o600),
            (0o664, "user:ann:rw- group::r--", 0o644),
            (0o755, "default:user::rwx default:user:ann:--- default:group::--- default:other::---", 0o755),
        ];
        for (mode, acl, expected) in cases {
            let entries = acl.split(' ').map(|text| AclEntry::parse(text).unwrap());
            assert_eq!(narrow(mode, entries), expected, "{mode:o} {acl}");
        }
        assert_eq!(AclEntry::parse("role:ann:r--"), None);
    }
}
