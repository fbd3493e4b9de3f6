//! The file that holds a master's id, and the version of its write-ahead log.
//!
//! It is written after the log has been made or migrated. So where it is, the log must be too.

use std::path::Path;

use proto::{Error, IoContext, Result, rpc};

use super::disk::Disk;
use super::frame::{self, Salt};
use crate::raft::MemberId;

pub const MEMBER_FILE: &str = "member";
/// Version 1 is the bare id in decimal, beside a log in fjall.
const VERSION: u8 = 2;
const SALT: Salt = [0; 3];

pub enum Stored {
    Current(MemberId),
    Version1(MemberId),
}

pub fn read(disk: &dyn Disk, dir: &Path) -> Result<Stored> {
    let path = dir.join(MEMBER_FILE);
    let contents = disk.open_expected(&path)?.contents().context(path.display())?;
    if let Some(payload) = frame::payload(SALT, &contents) {
        return match payload.split_first() {
            Some((&VERSION, id)) => rpc::decode(id).map(Stored::Current),
            _ => Err(Error::invalid(path.display(), "a later release of Quern wrote it")),
        };
    }
    let decimal = str::from_utf8(&contents).ok().and_then(|text| text.strip_suffix('\n')?.parse().ok());
    decimal.map(Stored::Version1).ok_or_else(|| Error::damaged(path.display(), "its checksum is wrong"))
}

pub fn write(disk: &dyn Disk, dir: &Path, id: MemberId) -> Result<()> {
    disk.replace(&dir.join(MEMBER_FILE), &frame::encode(SALT, &(VERSION, id)))
}
