//! The socket to the process that started this one.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use proto::task::{self, FromTask, ToTask};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::task::Pulse;

/// Between reports of progress: often enough for a progress bar.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// Messages read ahead of the main thread: each worker of a large cluster joining and leaving.
const BACKLOG: usize = 4096;

pub(super) struct Parent {
    sender: Sender,
    messages: mpsc::Receiver<ToTask>,
}

#[derive(Clone)]
pub(super) struct Sender(Arc<Mutex<UnixStream>>);

impl Sender {
    pub fn send(&self, message: &FromTask) -> io::Result<()> {
        task::send(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), message)
    }
}

impl Parent {
    pub fn on_stdin() -> io::Result<Parent> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut incoming = socket.try_clone()?;
        let (queue, messages) = mpsc::channel(BACKLOG);
        std::thread::spawn(move || {
            while let Ok(Some(message)) = task::receive(&mut incoming)
                && queue.blocking_send(message).is_ok()
            {}
        });
        Ok(Parent { sender: Sender(Arc::new(Mutex::new(socket))), messages })
    }

    /// The next message, or `None` once the parent has closed its side.
    pub async fn receive(&mut self) -> Option<ToTask> {
        self.messages.recv().await
    }

    pub fn send(&self, message: &FromTask) -> io::Result<()> {
        self.sender.send(message)
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Reports a task's progress, whenever it has made some, until the result is dropped.
    pub fn report_progress(&self, pulse: Arc<Pulse>) -> Reporting {
        let (sender, beating) = (self.sender(), pulse.clone());
        let mut ticker = JoinSet::new();
        ticker.spawn(async move {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                beating.report(|progress| drop(sender.send(&FromTask::Progress(progress))));
            }
        });
        Reporting { pulse, _ticker: ticker }
    }
}

pub(super) struct Reporting {
    pulse: Arc<Pulse>,
    _ticker: JoinSet<()>,
}

impl Drop for Reporting {
    /// A report that came after `Done` would be taken for the next task's.
    fn drop(&mut self) {
        self.pulse.stop();
    }
}
