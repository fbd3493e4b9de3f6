//! A shell command that gives a Streaming mapper one record, with no Quern around it.
//!
//! A mapper may need more than that, such as its task's variables, so the command is tried before it is shown.

use mapreduce::input::Block;
use mapreduce::streaming::{keys, mapper_input, split_words};
use proto::job::{JobCode, Settings};

use super::is_typable;
use super::symptom::Symptom;
use crate::output::shell_word;

/// A mapper that runs `$BY_HAND` among the shipped files, with only the variables that a terminal has too.
const TERMINAL: &str = concat!(
    r#"/bin/sh -c 'exec env -i PATH="$PATH" HOME="$HOME" LANG="$LANG" LC_ALL="$LC_ALL" "#,
    r#"/bin/sh -c "$BY_HAND" >/dev/null'"#
);

pub struct ByHand<'a> {
    pub command: String,
    /// The task's failure, and how its mapper ended.
    failure: &'a Symptom,
    ending: &'a str,
}

impl<'a> ByHand<'a> {
    /// `None` unless it was a Streaming mapper that failed, and the command can be typed.
    pub fn new(code: &JobCode, record: &Block, failure: &'a Symptom) -> Option<Self> {
        let mapper = code.settings.get(keys::MAPPER)?;
        let ending = ending_of(mapper, failure)?;
        let input = String::from_utf8(mapper_input(&code.settings, record).ok()?).ok()?;

        let variables = code.settings.0.iter().filter_map(|(key, value)| {
            Some(format!("{}={value}", key.strip_prefix(keys::ENVIRONMENT_PREFIX)?))
        });
        let mut words: Vec<_> = variables.collect();
        if !words.is_empty() {
            words.insert(0, "env".to_owned());
        }
        let mapper = split_words(mapper);
        let (&program, arguments) = mapper.split_first()?;
        let is_shipped = code.files.iter().any(|file| file.link == program);
        words.push(if is_shipped { format!("./{program}") } else { program.to_owned() });
        words.extend(arguments.iter().map(|&argument| argument.to_owned()));

        let (input, mapper) =
            (typed(input.split_terminator('\n'))?, typed(words.iter().map(String::as_str))?);
        Some(Self { command: format!(r"printf '%s\n' {input} | {mapper}"), failure, ending })
    }

    /// Makes a map with these `settings` run the command in place of its mapper.
    pub fn stand_in(&self, settings: &mut Settings) {
        settings.0.retain(|key, _| !key.starts_with(keys::ENVIRONMENT_PREFIX));
        settings.set(format!("{}BY_HAND", keys::ENVIRONMENT_PREFIX), &self.command);
        settings.set(keys::MAPPER, TERMINAL);
    }

    /// Whether such a map, which failed with `trial`, failed as the task did.
    pub fn is_borne_out_by(&self, trial: &Symptom) -> bool {
        let ending = ending_of(TERMINAL, trial);
        match self.ending.strip_prefix("was killed by signal ").and_then(|signal| signal.parse::<u16>().ok())
        {
            // A shell reports a signal in words of its own, and in its status.
            Some(signal) => ending == Some(&format!("exited with status {}", 128 + signal)),
            None => ending == Some(self.ending) && trial.says_no_more_than(self.failure),
        }
    }
}

fn ending_of<'a>(mapper: &str, failure: &'a Symptom) -> Option<&'a str> {
    failure.message.strip_prefix(&format!("the mapper `{mapper}' "))
}

fn typed<'a>(words: impl Iterator<Item = &'a str>) -> Option<String> {
    let words: Option<Vec<_>> = words.map(|word| is_typable(word).then(|| shell_word(word))).collect();
    Some(words?.join(" "))
}
