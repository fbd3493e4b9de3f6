//! The note on an output directory that says what made it.
//!
//! It holds every setting in full. dfs-master hides the values from all but the submitter and administrators.

use proto::job::{JobSpec, Program, Provenance};
use proto::master::MAX_ATTRIBUTE;
use proto::namespace::Change;
use proto::{DfsPath, rpc};

use crate::store::Ticket;

pub fn record(output: &DfsPath, ticket: &Ticket, spec: &JobSpec) -> Change {
    let mut provenance = Provenance {
        job: ticket.id,
        name: spec.name.clone(),
        user: ticket.claims.user.clone(),
        program: spec.code.program.name().to_owned(),
        program_hash: match &spec.code.program {
            Program::Binary { blob, .. } => Some(blob.hash),
            Program::Builtin(_) => None,
        },
        version: env!("CARGO_PKG_VERSION").to_owned(),
        files: spec.code.files.iter().map(|file| (file.link.clone(), file.blob.hash)).collect(),
        settings: spec.code.settings.clone(),
        inputs: spec.inputs.clone(),
        omitted: 0,
        submitted_ms: ticket.submitted,
    };
    let value = loop {
        let value = rpc::encode(&provenance);
        if value.len() <= MAX_ATTRIBUTE {
            break Some(value.into());
        }
        match shorten(&mut provenance) {
            0 => break None,
            omitted => provenance.omitted += omitted as u32,
        }
    };
    Change::SetAttribute { path: output.clone(), name: Provenance::ATTRIBUTE.to_owned(), value }
}

/// Leaves out some of whichever takes the most room, and says how many entries that was.
fn shorten(Provenance { settings, inputs, .. }: &mut Provenance) -> usize {
    if rpc::encode(inputs).len() > rpc::encode(settings).len() {
        return inputs.drain(inputs.len() * 7 / 8..).count();
    }
    let longest = settings.0.iter().max_by_key(|(key, value)| key.len() + value.len());
    longest.map(|(key, _)| key.clone()).and_then(|key| settings.0.remove(&key)).into_iter().count()
}
