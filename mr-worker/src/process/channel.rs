//! The worker's end of the task protocol.

use std::io;

use bytes::{Buf, BytesMut};
use proto::task::{self, FromTask, ToTask};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// Bytes in one message from a task. An index for the most reduces that a job may have takes 2 MB.
const MAX_MESSAGE: usize = 16 << 20;
/// Bytes asked of the socket at a time; most messages are far smaller.
const READ_SIZE: usize = 8 << 10;

pub struct Channel {
    socket: UnixStream,
    received: BytesMut,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: BytesMut::new() }
    }

    pub async fn send(&mut self, message: &ToTask) -> io::Result<()> {
        self.socket.write_all(&task::encode(message)?).await
    }

    /// Safe to cancel. The end of the stream is an error, since a task always has more to say.
    pub async fn receive(&mut self) -> io::Result<FromTask> {
        loop {
            if let Some((prefix, rest)) = self.received.split_first_chunk() {
                let length = task::decode_length(*prefix)?;
                if length > MAX_MESSAGE {
                    let cause = format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}");
                    return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
                }
                if let Some(body) = rest.get(..length) {
                    let message = task::decode(body);
                    self.received.advance(prefix.len() + length);
                    return message;
                }
            }
            self.received.reserve(READ_SIZE);
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
