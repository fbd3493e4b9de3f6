//! Hadoop's XML configuration files, for `-conf` and the site's own.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use proto::{Error, IoContext, Result};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::current_name;

/// Files that one file may include, directly or not. It also ends a file that includes itself.
const MAX_INCLUDES: usize = 64;

/// The name and value of each `<property>` of these files, in order, up to the one that makes a setting final.
pub fn read_conf(paths: &[impl AsRef<Path>]) -> Result<Vec<(String, String)>> {
    let mut all = Vec::new();
    for path in paths {
        all.extend(read_file(path.as_ref(), &mut 0)?);
    }
    Ok(in_effect(all))
}

/// `includes` counts the files that have been included so far.
fn read_file(path: &Path, includes: &mut usize) -> Result<Vec<Property>> {
    let mut xml = String::new();
    let file = std::fs::File::open(path).context(path.display())?;
    DecodeReaderBytes::new(file).read_to_string(&mut xml).context(path.display())?;
    let mut include = |href: &str| {
        *includes += 1;
        if *includes > MAX_INCLUDES {
            return Err(Error::over_limit("the number of included files", MAX_INCLUDES));
        }
        let included = path.with_file_name("").join(href.strip_prefix("file:").unwrap_or(href));
        if included.exists() { read_file(&included, includes).map(Some) } else { Ok(None) }
    };
    properties(&xml, &mut include)
        .map_err(|cause| Error::invalid(format!("configuration file {}", path.display()), cause))
}

/// Reads the file that an `<xi:include>` names, if it exists.
type Include<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Vec<Property>>>;

#[derive(Default)]
struct Property {
    name: String,
    value: String,
    is_final: bool,
}

impl Property {
    /// Each part of a property may be an attribute or an element.
    fn from_attributes(tag: &BytesStart) -> crate::Result<Self> {
        let mut property = Self::default();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            property.set(
                attribute.key.local_name().as_ref(),
                &attribute.normalized_value(XmlVersion::Implicit1_0)?,
            );
        }
        Ok(property)
    }

    fn set(&mut self, part: &str, text: &str) {
        match part {
            _ if text.is_empty() => {}
            "name" => self.name = text.trim().into(),
            "value" => self.value = text.into(),
            "final" => self.is_final = text == "true",
            _ => {}
        }
    }
}

fn in_effect(properties: Vec<Property>) -> Vec<(String, String)> {
    let (mut settings, mut finals) = (Vec::new(), HashSet::new());
    for Property { name, value, is_final } in properties {
        let key = current_name(&name);
        // Hadoop takes an empty value for none.
        if !finals.contains(&key) && !name.is_empty() && !value.is_empty() {
            settings.push((name, value));
        }
        if is_final {
            finals.insert(key);
        }
    }
    settings
}

fn properties(xml: &str, include: Include<'_>) -> crate::Result<Vec<Property>> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut properties, mut property, mut text) = (Vec::new(), Property::default(), String::new());
    // A configuration may hold others.
    let mut depth = 0_usize;
    // An included file that does not exist, until its fallback is found.
    let mut missing = None;
    loop {
        match reader.read_event()? {
            Event::Start(tag) => {
                text.clear();
                match tag.local_name().as_ref() {
                    "include" => {
                        let href = tag.try_get_attribute("href")?.ok_or("an include has no href")?;
                        let href = href.normalized_value(XmlVersion::Implicit1_0)?;
                        match include(&href)? {
                            Some(included) => {
                                properties.extend(included);
                                reader.read_to_end(tag.name())?;
                            }
                            None => missing = Some(href.into_owned()),
                        }
                    }
                    "fallback" => missing = None,
                    "property" => property = Property::from_attributes(&tag)?,
                    "configuration" => depth += 1,
                    _ => {}
                }
            }
            Event::Text(part) => text.push_str(&part.xml10_content()),
            Event::CData(part) => text.push_str(&part.xml10_content()),
            Event::GeneralRef(entity) => {
                text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*entity))?)
            }
            Event::End(tag) => match tag.local_name().as_ref() {
                "include" => {
                    if let Some(href) = missing {
                        return Err(format!("it includes `{href}', which is no file on this machine").into());
                    }
                }
                "property" => properties.push(std::mem::take(&mut property)),
                "configuration" if depth <= 1 => return Ok(properties),
                "configuration" => depth -= 1,
                part => property.set(part, &text),
            },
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

    fn properties(xml: &str) -> crate::Result<Vec<Property>> {
        super::properties(xml, &mut |_| Ok(None))
    }

    #[test]
    fn an_included_file_is_read_in_place_and_a_missing_one_falls_back() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, body: &str| {
            std::fs::write(dir.path().join(name), format!("<configuration>{body}</configuration>")).unwrap();
            [dir.path().join(name)]
        };
        write("part.xml", "<property name='a' value='included'/>");
        let fallback = "<xi:fallback><property name='a' value='fallback'/></xi:fallback>";
        for (href, value) in [("part.xml", "included"), ("gone.xml", "fallback")] {
            let site = write("site.xml", &format!("<xi:include href='{href}'>{fallback}</xi:include>"));
            assert_eq!(read_conf(&site), Ok(vec![("a".into(), value.into())]));
        }
        let endless = write("site.xml", "<xi:include href='site.xml'/>");
        assert!(read_conf(&endless).unwrap_err().to_string().contains("included files"));
    }

    fn settings(xml: &str) -> Vec<String> {
        in_effect(properties(xml).unwrap()).iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn attributes_final_values_and_nesting_are_read_as_by_hadoop() {
        let xml = "<configuration><configuration><property name='a' value='x&#9;&lt;'/></configuration>
            <property name='b' value='short'><value>long</value></property>
            <property name='mapred.reduce.tasks' value='2' final='true'/>
            <property name='mapreduce.job.reduces' value='3'/>
            <property><name>c</name><final>true</final></property><property name='c' value='4'/></configuration>";
        assert_eq!(settings(xml), ["a=x\t<", "b=long", "mapred.reduce.tasks=2"]);
    }

    #[test]
    fn values_keep_their_spaces_and_lose_their_escapes() {
        let xml = "<?xml version='1.0'?><configuration><!-- note -->
            <property><name> a </name><value>x &amp; y&#9;</value><description>z</description></property>
            <property><value><![CDATA[<b>]]></value><name>b</name></property>
            <property><name>unset</name><value></value></property></configuration>";
        assert_eq!(settings(xml), ["a=x & y\t", "b=<b>"]);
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
