//! Permission bits, as `ls` shows them and as `chmod` changes them.

const STICKY: u16 = 0o1000;

/// `rwxr-xr-t`.
pub fn symbolic(mode: u16) -> String {
    let letter =
        |(at, letter): (usize, char)| match (mode & (0o400 >> at) != 0, at == 8 && mode & STICKY != 0) {
            (true, false) => letter,
            (false, false) => '-',
            (true, true) => 't',
            (false, true) => 'T',
        };
    "rwxrwxrwx".char_indices().map(letter).collect()
}

/// What `spec`, such as `750` or `go-w,a+X`, makes of `mode`. `None` if it is not a mode.
pub fn changed(spec: &str, mode: u16, is_dir: bool) -> Option<u16> {
    if let Ok(octal) = u16::from_str_radix(spec, 8) {
        return (spec.trim_start_matches('+').len() >= 3 && octal <= 0o1777).then_some(octal);
    }
    let searchable = is_dir || mode & 0o111 != 0;
    spec.split(',').try_fold(mode, |mode, clause| {
        let (classes, action) = clause.split_at(clause.find(['+', '-', '='])?);
        let class = |letter| Some([0o700, 0o070, 0o007 | STICKY, 0o777 | STICKY]["ugoa".find(letter)?]);
        let right = |letter| {
            Some([0o444, 0o222, 0o111, 0o111 * u16::from(searchable), STICKY]["rwxXt".find(letter)?])
        };
        let mask = union(if classes.is_empty() { "a" } else { classes }, class)?;
        let bits = union(&action[1..], right)? & mask;
        Some(match &action[..1] {
            "+" => mode | bits,
            "-" => mode & !bits,
            _ => mode & !mask | bits,
        })
    })
}

fn union(letters: &str, bits: impl Fn(char) -> Option<u16>) -> Option<u16> {
    letters.chars().try_fold(0, |all, letter| Some(all | bits(letter)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn modes_change_as_with_chmod() {
        let after = |spec, is_dir| changed(spec, 0o644, is_dir).map(symbolic);
        assert_eq!(after("1777", true).unwrap(), "rwxrwxrwt");
        assert_eq!(after("u+x,go-r", false).unwrap(), "rwx------");
        assert_eq!(after("g=w,+t", false).unwrap(), "rw--w-r-T");
        assert_eq!(after("a+X", false).unwrap(), "rw-r--r--");
        assert_eq!(after("a+X", true).unwrap(), "rwxr-xr-x");
        for spec in ["7", "+77", "888", "4755", "u+q", "z+r", "rwx", ""] {
            assert_eq!(after(spec, false), None, "{spec}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_modes(spec in fuzz::text(&["750", "1777", "go-w,a+X", "u=rw,+t"]), mode in 0..0o2000_u16) {
            if let Some(after) = changed(&spec, mode, true) {
                prop_assert!(after <= 0o1777);
                prop_assert_eq!(changed(&spec, after, true), Some(after));
            }
            prop_assert_eq!(changed(&format!("{mode:03o}"), 0, false), Some(mode));
        }
    }
}
