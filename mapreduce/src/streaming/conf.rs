//! Hadoop's XML configuration files, for `-conf`.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use proto::{Error, IoContext, Result};
use quick_xml::Reader;
use quick_xml::events::Event;

/// The name and value of each `<property>`, in order.
pub fn read_conf(path: &Path) -> Result<Vec<(String, String)>> {
    let mut xml = String::new();
    let file = std::fs::File::open(path).context(path.display())?;
    DecodeReaderBytes::new(file).read_to_string(&mut xml).context(path.display())?;
    properties(&xml).map_err(|cause| Error::invalid(format!("configuration file {}", path.display()), cause))
}

fn properties(xml: &str) -> crate::Result<Vec<(String, String)>> {
    let mut reader = Reader::from_str(xml);
    let mut properties = Vec::new();
    let (mut name, mut value, mut text) = (None, None, String::new());
    loop {
        match reader.read_event()? {
            Event::Start(tag) | Event::Empty(tag) if tag.local_name().as_ref() == "include" => {
                return Err("includes are not supported; give each file its own -conf".into());
            }
            Event::Start(_) => text.clear(),
            Event::Text(part) => text.push_str(&part.xml10_content()),
            Event::CData(part) => text.push_str(&part.xml10_content()),
            Event::GeneralRef(entity) => {
                text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*entity))?)
            }
            Event::End(tag) => match tag.local_name().as_ref() {
                "name" => name = Some(text.trim().to_owned()),
                // Hadoop takes an empty value for none.
                "value" => value = Some(text.clone()).filter(|value| !value.is_empty()),
                "property" => properties.extend(name.take().zip(value.take())),
                "configuration" => return Ok(properties),
                _ => {}
            },
            Event::Empty(tag) if tag.local_name().as_ref() == "configuration" => return Ok(properties),
            Event::Eof => return Err("it has no complete <configuration> element".into()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn values_keep_their_spaces_and_lose_their_escapes() {
        let xml = "<?xml version='1.0'?><configuration><!-- note -->
            <property><name> a </name><value>x &amp; y&#9;</value><description>z</description></property>
            <property><value><![CDATA[<b>]]></value><name>b</name></property>
            <property><name>unset</name><value></value></property></configuration>";
        assert_eq!(properties(xml).unwrap(), [("a".into(), "x & y\t".into()), ("b".into(), "<b>".into())]);
        for broken in
            ["a=b", "<configuration><property>", "<configuration><xi:include href='x'/></configuration>"]
        {
            assert!(properties(broken).is_err(), "{broken}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_configuration_files(
            xml in fuzz::text(&["<configuration><property><name>a</name><value>&#9;</value></property></configuration>"]),
        ) {
            prop_assert!(properties(&xml).unwrap_or_default().len() <= xml.matches("property").count());
        }
    }
}
