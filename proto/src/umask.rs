//! A umask, as Hadoop's settings spell it.

use crate::{Error, Result};

pub const KEY: &str = "fs.permissions.umask-mode";

/// The bits that new files and directories lack. `027` names them, and `u=rwx,g=rx,o=` names all the others.
pub fn parse(text: &str) -> Result<u16> {
    let refuse = || {
        let expected = "expected three octal digits such as 027, or clauses such as u=rwx,g=rx,o=";
        Error::invalid(format!("setting {KEY}={text}"), expected)
    };
    octal(text.trim()).or_else(|| symbolic(text.trim())).ok_or_else(refuse)
}

fn octal(text: &str) -> Option<u16> {
    // Two digits are refused, as Hadoop once read them as decimal.
    let is_long_enough = text.trim_start_matches('+').len() >= 3;
    u16::from_str_radix(text, 8).ok().filter(|umask| is_long_enough && *umask <= 0o777)
}

/// Unlike a shell, Hadoop starts from no rights at all, and a class's last clause replaces its earlier ones.
/// So `+` is the same as `=`, while `-` allows nothing, and neither does a class that is not named.
fn symbolic(text: &str) -> Option<u16> {
    let union = |letters: &str, names: &str, bits: &[u16]| {
        letters.chars().try_fold(0, |all, letter| Some(all | bits[names.find(letter)?]))
    };
    let is_operator = |letter| "+-=".contains(letter);
    let mut allowed = None;
    for clause in text.split(',').map(str::trim).filter(|clause| !clause.is_empty()) {
        let (classes, action) = clause.split_at(clause.find(is_operator)?);
        let rights = action.trim_start_matches(is_operator);
        let takes_away = action[..action.len() - rights.len()].ends_with('-');
        let classes = match union(classes, "ugoa", &[0o700, 0o070, 0o007, 0])? {
            0 => 0o777,
            named => named,
        };
        let rights = union(rights, "rwx", &[0o444, 0o222, 0o111])?;
        let granted = if takes_away { 0 } else { rights & classes };
        allowed = Some((allowed.unwrap_or(0) & !classes) | granted);
    }
    allowed.map(|allowed| !allowed & 0o777)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn a_umask_means_what_it_does_to_hadoop() {
        for (text, umask) in [
            ("077", 0o077),
            (" 0027 ", 0o027),
            ("+002", 0o002),
            ("u=rwx,g=rx,o=", 0o027),
            ("u+rwx, go+r", 0o033),
            ("a=rx,u=rwx", 0o022),
            ("=rw", 0o111),
            ("u=rwx", 0o077),
            ("a=rwx,o-w", 0o007),
        ] {
            assert_eq!(parse(text), Ok(umask), "{text}");
        }
        for text in ["", "22", "1022", "088", "-022", "u=rwX", "o+t", "rwx", "u=r g=r"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_umasks(text in fuzz::text(&["0027", "u=rwx,g=rx,o=", "a+r,go-w"])) {
            if let Ok(umask) = parse(&text) {
                prop_assert_eq!(parse(&format!("{umask:03o}")), Ok(umask));
            }
        }
    }
}
