//! Shell completions and man pages, made from the same definitions as `--help`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use proto::{IoContext, Result};

use crate::output::STDOUT;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
}

pub fn run(command: Command, mut dfs: clap::Command) -> Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut dfs, "dfs", &mut script);
            std::io::stdout().write_all(&script).context(STDOUT)?;
        }
        Command::Man { dir } => {
            std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(dfs, &dir))
                .context(dir.display())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
