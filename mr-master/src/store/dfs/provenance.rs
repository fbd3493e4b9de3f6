//! The note on an output directory that says what made it.

use proto::job::{JobSpec, Program, Provenance, Settings};
use proto::master::MAX_ATTRIBUTE;
use proto::namespace::Change;
use proto::{DfsPath, rpc};

use crate::store::Ticket;

/// Parts of the names of settings that may hold a secret. The first is how Streaming's `-cmdenv` is stored.
const SENSITIVE: [&str; 6] = ["stream.addenvironment.", ".env", "credential", "passw", "secret", "token"];
/// The same, wherever the name has separators. A bare `key` is not one: most keys in settings are records'.
const SECRET_KEYS: [&str; 6] =
    ["accesskey", "accountkey", "apikey", "encryptionkey", "privatekey", "signingkey"];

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
        settings: without_secrets(spec.code.settings.clone()),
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

/// The note is as public as the output, while a job's settings are its owner's.
fn without_secrets(mut settings: Settings) -> Settings {
    for (key, value) in &mut settings.0 {
        let key = key.to_lowercase().replace(['_', '-'], ".");
        let holds = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if holds(&key, &SENSITIVE) || holds(&key.replace('.', ""), &SECRET_KEYS) {
            "(hidden)".clone_into(value);
        }
    }
    settings
}

/// Leaves out some of whichever takes the most room, and says how many entries that was.
fn shorten(Provenance { settings, inputs, .. }: &mut Provenance) -> usize {
    if rpc::encode(inputs).len() > rpc::encode(settings).len() {
        return inputs.drain(inputs.len() * 7 / 8..).count();
    }
    let longest = settings.0.iter().max_by_key(|(key, value)| key.len() + value.len());
    longest.map(|(key, _)| key.clone()).and_then(|key| settings.0.remove(&key)).into_iter().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_settings_about_keys_of_records_are_not() {
        let is_shown = |name: &str| {
            without_secrets(Settings([(name.into(), "value".into())].into())).get(name) == Some("value")
        };
        for name in
            ["fs.azure.account.key.x", "fs.s3a.encryption.key", "my.apiKey", "AWS_ACCESS_KEY", "db.password"]
        {
            assert!(!is_shown(name), "{name}");
        }
        assert!(is_shown("stream.num.map.output.key.fields") && is_shown("quern.pattern"));
    }
}
