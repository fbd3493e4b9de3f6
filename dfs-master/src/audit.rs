//! The audit log: one line of JSON for each change that someone asked for, made or refused.
//!
//! Every master writes its own from the entries that it applies, so no failover leaves a gap. The lines are
//! formatted on a thread of their own, and are not synced: those that a crash loses are written again when the
//! Raft log is replayed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use bytes::Bytes;
use proto::auth::Claims;
use proto::namespace::{Change, FileRef};
use proto::{Error, IoContext, Result, TokenId, durable, rpc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;
use tracing_appender::rolling::{RollingFileAppender, Rotation};

use crate::fs::{Command, Proposal, UserChange};

/// Daily files that are kept.
const KEPT_DAYS: usize = 90;
/// Entries that may wait to be written. Past this, applying the log waits too.
const MAX_QUEUED: usize = 4096;
/// Bytes at the end of a file in which its last line is looked for.
const TAIL: u64 = 64 << 10;

pub struct Audit {
    queue: mpsc::Sender<(u64, Bytes, Option<Error>)>,
    /// The last entry that an earlier run recorded.
    recorded: u64,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    entry: u64,
    user: &'a str,
    action: &'static str,
    target: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<&'a str>,
}

impl Audit {
    pub fn open(dir: &Path) -> Result<Self> {
        durable::create_dir(dir)?;
        let recorded = last_recorded(dir).context(dir.display())?;
        let files = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(KEPT_DAYS);
        let files =
            files.filename_suffix("jsonl").build(dir).map_err(io::Error::other).context(dir.display())?;
        let (queue, entries) = mpsc::channel(MAX_QUEUED);
        let thread = std::thread::Builder::new().name("audit".to_owned());
        thread.spawn(move || write_all(BufWriter::new(files), entries)).context(dir.display())?;
        Ok(Self { queue, recorded })
    }

    pub async fn record(&self, entry: u64, proposal: Bytes, refusal: Option<&Error>) {
        if entry > self.recorded {
            let _ = self.queue.send((entry, proposal, refusal.cloned())).await;
        }
    }
}

fn last_recorded(dir: &Path) -> io::Result<u64> {
    #[derive(Deserialize)]
    struct Numbered {
        entry: u64,
    }

    let mut last = 0;
    for name in std::fs::read_dir(dir)? {
        let mut file = File::open(name?.path())?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
        for line in BufReader::new(file).split(b'\n') {
            last = last.max(serde_json::from_slice(&line?).map_or(0, |Numbered { entry }| entry));
        }
    }
    Ok(last)
}

fn write_all(mut file: impl Write, mut entries: mpsc::Receiver<(u64, Bytes, Option<Error>)>) {
    let mut batch = Vec::new();
    while entries.blocking_recv_many(&mut batch, MAX_QUEUED) > 0 {
        let written = batch.drain(..).try_for_each(|(entry, proposal, refusal)| {
            let refusal = refusal.map(|error| error.to_string());
            write_entry(&mut file, entry, &rpc::decode(&proposal)?, refusal.as_deref())
        });
        if let Err(error) = written.and_then(|()| file.flush()) {
            tracing::error!(%error, "cannot write the audit log");
        }
    }
}

fn write_entry(
    file: &mut impl Write,
    entry: u64,
    proposal: &Proposal,
    refused: Option<&str>,
) -> io::Result<()> {
    let time = jiff::Timestamp::from_millisecond(proposal.now as i64).unwrap_or_default();
    let mut write = |user: &str, (action, target, detail)| {
        let mut line = serde_json::to_vec(&Line {
            time: time.to_string(),
            entry,
            user,
            action,
            target,
            detail,
            refused,
        })?;
        line.push(b'\n');
        file.write_all(&line)
    };
    let Command::Batch(admitted) = &proposal.command else {
        return proposal
            .operator
            .as_deref()
            .zip(describe_command(&proposal.command))
            .map_or(Ok(()), |(user, what)| write(user, what));
    };
    let mut user = &admitted.caller.user;
    for change in &admitted.batch.changes {
        if let Change::ActAs(other) = change {
            user = &other.as_ref().filter(|_| admitted.caller.is_admin()).unwrap_or(&admitted.caller).user;
        }
        describe_change(change).map_or(Ok(()), |what| write(user, what))?;
    }
    Ok(())
}

/// An action, its target, and any detail.
type Description<'a> = (&'static str, &'a str, Option<String>);

fn describe_command(command: &Command) -> Option<Description<'_>> {
    Some(match command {
        Command::SetMode(node, mode) => ("set-mode", node, Some(format!("{mode:?}"))),
        Command::Forget(node) => ("remove-chunkserver", node, None),
        Command::AddUser(user) => ("add-user", &user.name, user.admin.then(|| "administrator".to_owned())),
        Command::RevokeUser(name) => ("revoke-user", name, None),
        Command::Users(change) => return describe_user_change(change),
        Command::AcceptMetadata => ("accept-metadata", "/", None),
        _ => return None,
    })
}

fn describe_user_change(change: &UserChange) -> Option<Description<'_>> {
    let issued = |claims: &Claims| json!({ "token": claims.token_id().to_string(), "groups": claims.groups, "admin": claims.is_admin() });
    let (action, user, detail) = match change {
        UserChange::Add(claims) => ("add-user", &claims.user, issued(claims)),
        UserChange::Recover(claims) => ("recover-admin", &claims.user, issued(claims)),
        UserChange::Set { name, groups, admin } => {
            ("set-user", name, json!({ "groups": groups, "admin": admin }))
        }
        UserChange::RevokeToken { user, issued, .. } => {
            ("revoke-token", user, json!({ "token": TokenId::of(user, *issued).to_string() }))
        }
        UserChange::Revoke(name) => return Some(("revoke-user", name, None)),
        UserChange::Seen(_) => return None,
    };
    Some((action, user, Some(detail.to_string())))
}

fn describe_change(change: &Change) -> Option<Description<'_>> {
    let (action, path, detail) = match change {
        Change::Create { path, .. } => ("create", path, None),
        Change::MakeDir { path, .. } => ("mkdir", path, None),
        Change::Rename { from, to, .. } => ("rename", from, Some(to.to_string())),
        Change::Remove { path, to_trash, .. } => (if *to_trash { "trash" } else { "remove" }, path, None),
        Change::Copy { from, to, read_only, .. } => {
            (if *read_only { "snapshot" } else { "copy" }, from, Some(to.to_string()))
        }
        Change::Concat { target, sources } => ("concat", target, serde_json::to_string(sources).ok()),
        Change::Truncate { path, length } => ("truncate", path, Some(length.to_string())),
        Change::Set { path, properties } => ("set", path, serde_json::to_string(properties).ok()),
        Change::SetAttribute { path, name, .. } => ("set-attribute", path, Some(name.clone())),
        Change::SetQuota { path, quota } => ("set-quota", path, serde_json::to_string(quota).ok()),
        Change::Restore { path } | Change::RestoreOver { path } => ("restore", path, None),
        Change::Acquire { file: FileRef::Path(path), .. } => ("append", path, None),
        Change::MakeScratchDir { path } => return Some(("mkdir", path.as_str(), None)),
        Change::EmptyTrash => return Some(("empty-trash", "/", None)),
        Change::EmptyTrashOf { user } => {
            return Some(("empty-trash", "/", Some(user.as_deref().unwrap_or("every user").to_owned())));
        }
        Change::Acquire { .. }
        | Change::Reserve { .. }
        | Change::MakeRoom { .. }
        | Change::Charge { .. }
        | Change::MarkExpendable { .. }
        | Change::Umask(_)
        | Change::Allocate { .. }
        | Change::Abandon { .. }
        | Change::ActAs(_)
        | Change::Extend { .. }
        | Change::Release { .. } => return None,
    };
    Some((action, path.as_str(), detail))
}
