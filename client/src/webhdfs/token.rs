//! Who is calling, and getting a new token when the server stops taking the old one.
//!
//! HDFS renews a delegation token only for a caller who shows Kerberos credentials, and never past a week. So a
//! run that outlasts its token asks a command of the user's for another.

use std::process::Stdio;
use std::time::Duration;

use proto::auth::Token;
use proto::{Error, IoContext, Result};
use tokio::process::Command;
use tokio::sync::Mutex;

/// Enough for a Kerberos login and a request to a NameNode that is failing over.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// A shell command that prints a token, bare or in WebHDFS's answer to `GETDELEGATIONTOKEN`.
#[derive(Clone, Debug)]
pub struct TokenCommand(pub String);

pub enum Identity {
    User(String),
    Token { current: Mutex<Token>, command: Option<TokenCommand> },
}

impl TokenCommand {
    /// Errors quote neither the command nor its output, as either may hold a secret.
    pub async fn run(&self) -> Result<Token> {
        let failed = |reason: &str| Error::invalid("token command", reason);
        let mut command = Command::new("sh");
        command.args(["-c", &self.0]).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        let running = command.spawn().context("the token command")?.wait_with_output();
        let output = tokio::time::timeout(COMMAND_TIMEOUT, running)
            .await
            .map_err(|_| failed(&format!("it did not end within {} s", COMMAND_TIMEOUT.as_secs())))?
            .context("the token command")?;
        if !output.status.success() {
            return Err(failed(&format!("it failed with {}", output.status)));
        }
        let printed = String::from_utf8_lossy(&output.stdout);
        let token = match serde_json::from_str::<serde_json::Value>(&printed) {
            Ok(answer) => answer["Token"]["urlString"].as_str().map(Token::new),
            Err(_) => (printed.split_whitespace().count() == 1).then(|| Token::new(printed.trim())),
        };
        token.ok_or_else(|| failed("it printed no token"))
    }
}

impl Identity {
    /// The parameter that tells a server.
    pub async fn parameter(&self) -> (&'static str, String) {
        match self {
            Self::User(name) => ("user.name", name.clone()),
            Self::Token { current, .. } => ("delegation", current.lock().await.reveal().to_owned()),
        }
    }

    /// Gets a token other than `refused`, unless another request already has. Returns whether there is one.
    pub async fn replace(&self, refused: &str) -> Result<bool> {
        let Self::Token { current, command: Some(command) } = self else { return Ok(false) };
        let mut current = current.lock().await;
        if current.reveal() == refused {
            *current = command.run().await?;
        }
        Ok(current.reveal() != refused)
    }
}
