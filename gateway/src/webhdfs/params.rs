//! A request's query, read as Hadoop reads it: names ignore case, the first of a repeated name counts, and an
//! empty value is no value.

use std::fmt::Display;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::Result;
use super::exception::{Class, Exception};

/// The permission bits and the sticky bit.
const MAX_MODE: u16 = 0o1777;

pub(super) struct Params<'a> {
    query: &'a str,
}

/// Hadoop's client looks for these words to tell an operation that a server lacks.
pub(super) fn invalid(name: &str, reason: impl Display) -> Exception {
    Class::IllegalArgument.with(format_args!("Invalid value for webhdfs parameter \"{name}\": {reason}"))
}

impl<'a> Params<'a> {
    pub fn parse(query: &'a str) -> Self {
        Self { query }
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let mut pairs = self.query.split('&').filter_map(|pair| pair.split_once('='));
        let found = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name));
        let Some((_, value)) = found.filter(|(_, value)| !value.is_empty()) else { return Ok(None) };
        let spaced = value.replace('+', " ");
        let decoded = percent_decode_str(&spaced).decode_utf8().map_err(|error| invalid(name, error))?;
        Ok(Some(decoded.into_owned()))
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: String| text.parse().map_err(|error| invalid(name, format_args!("\"{text}\": {error}")));
        self.text(name)?.map(parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| invalid(name, "it is missing"))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let parse = |text: String| text.to_ascii_lowercase().parse().map_err(|error| invalid(name, error));
        self.text(name)?.map(parse).transpose()
    }

    /// Whether the comma-separated list under `name` holds `word`.
    pub fn lists(&self, name: &str, word: &str) -> Result<bool> {
        Ok(self
            .text(name)?
            .is_some_and(|list| list.split(',').any(|item| item.trim().eq_ignore_ascii_case(word))))
    }

    pub fn permission(&self) -> Result<Option<u16>> {
        let parse = |text: String| {
            let mode = u16::from_str_radix(&text, 8).ok().filter(|mode| *mode <= MAX_MODE);
            mode.ok_or_else(|| {
                invalid("permission", format_args!("\"{text}\" is not an octal mode up to 1777"))
            })
        };
        self.text("permission")?.map(parse).transpose()
    }

    /// The query as it was sent, less the parameters in `names`.
    pub fn without(&self, names: &[&str]) -> String {
        let is_other = |pair: &&str| {
            !names.iter().any(|name| name.eq_ignore_ascii_case(pair.split('=').next().unwrap_or(pair)))
        };
        self.query.split('&').filter(is_other).collect::<Vec<_>>().join("&")
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn reads_a_query_as_hadoop_does() {
        let params =
            Params::parse("OP=open&op=delete&overwrite=True&length=&to=/a+b%2Bc&offset=-1&permission=2777");
        assert_eq!(params.text("op").unwrap().unwrap(), "open");
        assert_eq!(params.flag("overwrite").unwrap(), Some(true));
        assert_eq!(params.get::<u64>("length").unwrap(), None);
        assert_eq!(params.text("to").unwrap().unwrap(), "/a b+c");
        assert!(params.get::<u64>("offset").is_err() && params.permission().is_err());
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_queries(query in fuzz::text(&["op=OPEN&offset=12&overwrite=true&permission=1755&to=/a+b%2Bc"])) {
            let params = Params::parse(&query);
            _ = (params.get::<u64>("offset"), params.flag("overwrite"), params.lists("to", "a"));
            prop_assert!(params.permission().ok().flatten().is_none_or(|mode| mode <= MAX_MODE));
            let forwarded = params.without(&["op"]);
            prop_assert_eq!(Params::parse(&forwarded).text("op").ok(), Some(None));
            prop_assert_eq!(Params::parse(&forwarded).text("to").ok(), params.text("to").ok());
        }

        #[test]
        fn a_value_is_decoded_once_and_survives_a_redirect(value in "[a%+&= é2]{1,8}") {
            let query = format!("noRedirect=true&name={}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
            let forwarded = Params::parse(&query).without(&["noredirect"]);
            prop_assert_eq!(Params::parse(&forwarded).text("name").unwrap(), Some(value));
            prop_assert_eq!(Params::parse(&forwarded).flag("noredirect").unwrap(), None);
        }
    }
}
