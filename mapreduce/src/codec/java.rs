//! Java's ways of naming and printing things, where they show in Hadoop's files and settings.

use std::fmt::{Debug, UpperExp};

/// The last part of the name of one of Hadoop's own classes. Any other name is left whole, so
/// that a user's `com.example.TextInputFormat` is not taken for Hadoop's.
pub(crate) fn stock_class(name: &str) -> &str {
    let name = name.trim();
    name.strip_prefix("org.apache.hadoop.").and_then(|class| class.rsplit('.').next()).unwrap_or(name)
}

/// A float or a double as its `toString` prints it: `3.0`, `1.0E10`.
pub(crate) fn java_decimal<T: Copy + Debug + UpperExp + Into<f64>>(number: T) -> String {
    let size = number.into().abs();
    if !size.is_normal() && !size.is_subnormal() || (1e-3..1e7).contains(&size) {
        return format!("{number:?}").replace("inf", "Infinity");
    }
    let scientific = format!("{number:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }
}
