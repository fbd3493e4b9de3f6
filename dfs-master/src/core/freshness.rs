//! Whether a master that has just started may serve files.
//!
//! Its metadata may have been rolled back, and if no other master has a later one, only chunkservers can tell: each
//! heartbeat names the last entry that its sender has seen. So a master waits for one heartbeat that its log covers.
//! On a copy of its directory it waits for all of them, or for one and then as long as it takes to give up on the rest.

use std::collections::BTreeSet;

use proto::units::Millis;
use proto::{Error, NodeName, Result};

use super::Core;
use crate::replicas::SILENT_AFTER;

#[derive(Default)]
pub struct Freshness {
    is_copy: bool,
    /// Chunkservers that have seen nothing that the log lacks.
    agreeing: BTreeSet<NodeName>,
    confirmed_at: Option<Millis>,
}

impl Core {
    pub fn note_started_on_copy(&mut self) {
        self.freshness.is_copy = true;
    }

    /// Whether chunkservers have shown that the metadata is the latest.
    pub fn is_confirmed(&self, now: Millis) -> bool {
        self.freshness.confirmed_at.is_some_and(|at| at <= now)
    }

    /// Succeeds if this master may answer for files.
    pub fn check_fresh(&self, now: Millis) -> Result<()> {
        if self.fs.history.is_outdated() {
            return Err(Error::OutdatedMaster);
        }
        let leading = self.leading.as_ref();
        // Until the log says that it is outdated, this master may merely have been deposed.
        let disputed = leading.and_then(|leading| leading.disputed);
        let is_disputed = disputed.is_some_and(|seen| !self.fs.history.covers(&seen, self.applied.index));
        let has_given_up =
            !self.freshness.is_copy && leading.is_some_and(|leading| now > leading.began + SILENT_AFTER);
        if !is_disputed && (self.is_confirmed(now) || has_given_up || self.fs.chunkservers.is_empty()) {
            return Ok(());
        }
        let reason =
            "the master serves no files until chunkservers have confirmed that its metadata is the latest";
        Err(Error::Busy { reason: reason.to_owned() })
    }

    pub(super) fn note_agreement(&mut self, node: &NodeName, now: Millis) {
        if self.is_confirmed(now) {
            return;
        }
        let Freshness { is_copy, agreeing, confirmed_at } = &mut self.freshness;
        agreeing.insert(node.clone());
        // Until it leads, a master may have applied too little of its log to know every chunkserver.
        let all_agree =
            self.leading.is_some() && self.fs.chunkservers.keys().all(|node| agreeing.contains(node));
        if all_agree || !*is_copy {
            *confirmed_at = Some(now);
        } else {
            confirmed_at.get_or_insert(now + SILENT_AFTER);
        }
    }
}

#[cfg(test)]
mod tests {
    use proto::auth::Secret;
    use proto::heartbeat::{Authority, Heartbeat};
    use proto::{ClusterId, Server};

    use super::*;
    use crate::Config;
    use crate::fs::{Command, FileSystem, Position, Proposal};

    const LATER: Millis = SILENT_AFTER + 1;

    fn server(node: &str) -> Server {
        Server { node: node.into(), rack: String::new(), address: "127.0.0.1:1".parse().unwrap() }
    }

    fn apply(core: &mut Core, command: Command) {
        let at = Position { term: 1, index: core.applied.index + 1 };
        core.apply(at, Proposal { now: 1, operator: None, command }, 0).unwrap();
    }

    /// A leader that knows chunkservers `a` and `b`, and the last entry from before it restarted.
    fn restarted(is_copy: bool) -> (Core, Authority) {
        let mut core = Core::new(Config::default(), Secret::from_bytes([0; 32]), 0);
        core.replace(Position::default(), FileSystem::new(ClusterId(1), 1), Vec::new(), 0);
        for command in [core.claim(), Command::Register(server("a")), Command::Register(server("b"))] {
            apply(&mut core, command);
        }
        let (last, claim) = (core.fs.history.authority(core.applied), core.claim());
        apply(&mut core, claim);
        core.lead(1, 0);
        core.freshness.is_copy = is_copy;
        (core, last)
    }

    fn beat(core: &mut Core, node: &str, seen: Authority, now: Millis) {
        let beat = Heartbeat {
            server: server(node),
            seen: Some(seen),
            incarnation: 1,
            sequence: 0,
            attempt: 0,
            space: Default::default(),
            failed_disks: Vec::new(),
            load: 0,
            slice: None,
            replicas: Vec::new(),
            finished: Vec::new(),
            leaving: false,
        };
        core.heartbeat(&beat, now).unwrap();
    }

    fn waits(core: &Core, now: Millis) -> bool {
        matches!(core.check_fresh(now), Err(Error::Busy { .. }))
    }

    #[test]
    fn a_master_on_its_own_files_waits_for_one_chunkserver_but_not_for_ever() {
        let (mut core, last) = restarted(false);
        assert!(waits(&core, 0) && core.check_fresh(LATER).is_ok());
        beat(&mut core, "a", last, 0);
        assert!(core.check_fresh(0).is_ok());
    }

    #[test]
    fn a_master_on_a_copy_needs_one_chunkserver_and_gives_the_others_time() {
        let (mut core, last) = restarted(true);
        beat(&mut core, "stranger", Authority { cluster: ClusterId(2), ..last }, 0);
        assert!(waits(&core, LATER));
        beat(&mut core, "a", last, LATER);
        assert!(waits(&core, LATER) && core.check_fresh(2 * LATER).is_ok());
        beat(&mut core, "b", last, LATER);
        assert!(core.check_fresh(LATER).is_ok());
    }

    #[test]
    fn one_later_entry_stops_a_master_from_the_heartbeat_that_shows_it_until_it_is_accepted() {
        let (mut core, last) = restarted(false);
        beat(&mut core, "a", last, 0);
        beat(&mut core, "b", Authority { index: last.index + 1, ..last }, 0);
        assert!(waits(&core, LATER));
        for command in core.tick(0) {
            apply(&mut core, command);
        }
        assert!(matches!(core.check_fresh(0), Err(Error::OutdatedMaster)));
        apply(&mut core, Command::AcceptMetadata);
        assert!(core.check_fresh(0).is_ok());
    }
}
