//! One finished command.

use std::io::Write;
use std::process::{Command, Stdio};

#[must_use = "check how it ended, with `ok` or `failed`"]
pub struct Run {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // A command that fails need not read its input.
            scope.spawn(move || _ = pipe.write_all(stdin));
            child.wait_with_output().unwrap()
        });
        Self {
            command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            code: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{} failed:\n{}", self.command, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn ok(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// The error output of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(
            self.code.is_some_and(|code| code != 0),
            "{} ended with {:?}:\n{}",
            self.command,
            self.code,
            self.stderr
        );
        self.stderr
    }

    /// The output as JSON, however the command ended.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout)
            .unwrap_or_else(|error| panic!("{} printed no JSON ({error}):\n{}", self.command, self.stderr))
    }
}
