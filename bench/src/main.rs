//! The parts of the benchmark that Python is too slow for. `bench/run` calls this; see `bench/README.md`.

mod digest;
mod generate;
mod load;
mod patterns;
mod pause;

use std::io::{self, BufReader, BufWriter};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PIPE_BUFFER: usize = 1 << 20;

#[derive(Parser)]
enum Command {
    /// Writes a seeded input to stdout.
    Generate { kind: generate::Kind, bytes: u64 },
    /// Prints a fingerprint of stdin's lines, whatever their order.
    Digest {
        /// Fail unless the lines are in byte order.
        #[arg(long)]
        sorted: bool,
    },
    /// Does small operations from many clients, and prints how many it did a second.
    Load(load::Load),
    /// Works on one path of Quern, and prints the seconds that it took.
    Pattern(patterns::Run),
    /// Writes into a directory until a line comes on stdin, and prints the longest pause in seconds.
    Pause { directory: client::DfsPath },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Generate { kind, bytes } => {
            generate::generate(kind, bytes, &mut BufWriter::with_capacity(PIPE_BUFFER, io::stdout().lock()))?;
        }
        Command::Digest { sorted } => {
            let digest = digest::Digest::of(BufReader::with_capacity(PIPE_BUFFER, io::stdin().lock()))?;
            if sorted && !digest.sorted {
                return Err("the lines are out of order".into());
            }
            println!("{digest}");
        }
        Command::Load(load) => println!("{}", load.run()?),
        Command::Pattern(run) => println!("{}", run.time()?.as_secs_f64()),
        Command::Pause { directory } => println!("{}", pause::longest_pause(directory)?.as_secs_f64()),
    }
    Ok(())
}
