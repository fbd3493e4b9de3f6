//! The signals that ask a command to stop.

use std::process::ExitCode;

use proto::{IoContext, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled by Ctrl-C or SIGTERM, which from now on leave the program time to clean up.
pub fn interruption() -> Result<CancellationToken> {
    let (mut interrupts, token) = (Interrupts::catch()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move {
        let _signal = interrupts.race(std::future::pending::<()>()).await;
        cancel.cancel();
    });
    Ok(token)
}

/// Ctrl-C and SIGTERM, which from now on no longer end the process by themselves.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("catching signals");
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hangup: None,
        })
    }

    /// For work that cannot outlive this command, and must be cleared up when its terminal closes.
    pub fn catch_hangup_too(&mut self) -> Result<()> {
        // Catching it would undo `nohup`. SIGHUP is the mask's lowest bit.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        if ignored.is_some_and(|mask| mask & 1 == 0) {
            self.hangup = Some(signal(SignalKind::hangup()).context("catching signals")?);
        }
        Ok(())
    }

    /// The outcome of `work`, or if a signal comes first, the exit code that a shell would give for it.
    pub async fn race<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ExitCode> {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Err(ExitCode::from(130)),
            _ = self.terminate.recv() => Err(ExitCode::from(143)),
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Err(ExitCode::from(129)),
            outcome = work => Ok(outcome),
        }
    }
}
