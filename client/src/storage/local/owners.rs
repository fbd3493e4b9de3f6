//! The names of this machine's users and groups. Each is asked for once, as the answer may come over a network.

use std::collections::BTreeMap;

use nix::unistd::{Gid, Group, Uid, User};
use parking_lot::Mutex;

static USERS: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
static GROUPS: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
static USER_IDS: Mutex<BTreeMap<String, Option<u32>>> = Mutex::new(BTreeMap::new());
static GROUP_IDS: Mutex<BTreeMap<String, Option<u32>>> = Mutex::new(BTreeMap::new());

/// The number itself stands in for a user who has no name.
pub fn user_name(id: u32) -> String {
    let ask =
        || User::from_uid(Uid::from_raw(id)).ok().flatten().map_or_else(|| id.to_string(), |user| user.name);
    USERS.lock().entry(id).or_insert_with(ask).clone()
}

pub fn group_name(id: u32) -> String {
    let ask = || {
        Group::from_gid(Gid::from_raw(id)).ok().flatten().map_or_else(|| id.to_string(), |group| group.name)
    };
    GROUPS.lock().entry(id).or_insert_with(ask).clone()
}

pub fn whoami() -> String {
    user_name(Uid::effective().as_raw())
}

pub fn can_give_to(user: &str, group: &str) -> bool {
    Uid::effective().is_root() && user_id(user).is_some() && group_id(group).is_some()
}

pub fn user_id(name: &str) -> Option<u32> {
    let ask = || User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()).or(name.parse().ok());
    *USER_IDS.lock().entry(name.to_owned()).or_insert_with(ask)
}

pub fn group_id(name: &str) -> Option<u32> {
    let ask = || Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw()).or(name.parse().ok());
    *GROUP_IDS.lock().entry(name.to_owned()).or_insert_with(ask)
}
