//! Pins how a stored type is encoded. Each crate that stores something includes this file in its tests.
//!
//! postcard writes fields and variants by position, so old bytes can decode as something else without an error.
//! [`check`] decodes a type once for each variant in it, notes what it asks for, and compares that with a file in
//! `tests/schemas`. A line there gives the path to a value and its kind:
//!
//! ```text
//! .command::Sweep = variant 7
//! .command::Sweep = { trash_before }
//! .command::Sweep.trash_before = u64
//! ```
//!
//! Every recorded line must still hold, which leaves one change free: a variant at the end of an enum. The names of
//! types are not recorded, so the copy of a type that a migration keeps is checked against its version's file.
//!
//! `QUERN_RECORD_SCHEMAS=1` writes the files, and a reviewer reads the diff.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::de::value::{Error, U32Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Visitor};

/// Some types parse a string. Each takes one of these.
const STRINGS: [&str; 2] = ["/path", "host:1"];

/// Fails unless `T` reads what was stored under the schema `name`, which ends in the format's version.
#[track_caller]
pub fn check<T: DeserializeOwned>(name: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/schemas/{name}.txt"));
    let traced = trace::<T>();
    if std::env::var_os("QUERN_RECORD_SCHEMAS").is_some() {
        std::fs::write(&file, traced.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let recorded = std::fs::read_to_string(&file)
        .unwrap_or_else(|error| panic!("{name}: {error}; record a new version with QUERN_RECORD_SCHEMAS=1"));
    let broken: Vec<_> = recorded.lines().filter(|line| !traced.contains(*line)).collect();
    assert!(
        broken.is_empty(),
        "the layout of {name} has changed, which takes a new version and a migration (if only names have changed, \
         record them with QUERN_RECORD_SCHEMAS=1). These no longer hold:\n{}",
        broken.join("\n")
    );
}

pub fn trace<T: DeserializeOwned>() -> BTreeSet<String> {
    let mut tracer = Tracer { pending: vec![BTreeMap::new()], ..Tracer::default() };
    while let Some(variants) = tracer.pending.pop() {
        tracer.variants = variants;
        while let Err(error) = T::deserialize(Value { tracer: &mut tracer, place: Place::default() }) {
            let string = tracer.strings.entry(tracer.last_string.clone()).or_default();
            *string += 1;
            assert!(*string < STRINGS.len(), "cannot trace past `{}': {error}", tracer.last_string);
        }
    }
    tracer.lines
}

#[derive(Default)]
struct Tracer {
    lines: BTreeSet<String>,
    /// The variant that this pass takes at each path. Elsewhere it takes the first.
    variants: BTreeMap<String, usize>,
    /// The same, for each pass still to be made.
    pending: Vec<BTreeMap<String, usize>>,
    enums_seen: BTreeSet<String>,
    /// Which of [`STRINGS`] each path takes.
    strings: BTreeMap<String, usize>,
    last_string: String,
}

#[derive(Clone, Default)]
struct Place {
    path: String,
    /// The structs and enums around it, with their paths.
    within: Vec<(&'static str, String)>,
    /// Inside a type that holds itself, nothing is noted and every collection is empty.
    is_repeat: bool,
}

/// A deserializer that makes up one value.
struct Value<'a> {
    tracer: &'a mut Tracer,
    place: Place,
}

/// The parts of a value, by the step that each adds to its path.
struct Parts<'a> {
    whole: Value<'a>,
    steps: std::vec::IntoIter<String>,
}

struct Variant<'a> {
    value: Value<'a>,
    index: usize,
}

impl<'a> Value<'a> {
    fn note(&mut self, kind: impl std::fmt::Display) {
        if !self.place.is_repeat {
            self.tracer.lines.insert(format!("{} = {kind}", self.place.path).trim_start().to_owned());
        }
    }

    fn part(&mut self, step: &str) -> Value<'_> {
        let place = Place { path: format!("{}{step}", self.place.path), ..self.place.clone() };
        Value { tracer: self.tracer, place }
    }

    fn parts(self, steps: impl IntoIterator<Item = String>) -> Parts<'a> {
        Parts { whole: self, steps: Vec::from_iter(steps).into_iter() }
    }

    /// One element of a collection.
    fn element(self, steps: &[&str]) -> Parts<'a> {
        let steps = if self.place.is_repeat { &[] } else { steps };
        self.parts(steps.iter().map(|step| (*step).to_owned()))
    }

    fn enter<T>(&mut self) {
        let name = std::any::type_name::<T>();
        match self.place.within.iter().find(|(outer, _)| *outer == name) {
            Some((_, path)) => {
                self.note(format!("as at `{path}'"));
                self.place.is_repeat = true;
            }
            None => self.place.within.push((name, self.place.path.clone())),
        }
    }

    fn fields<'de, V: Visitor<'de>>(mut self, names: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.note(format!("{{ {} }}", names.join(", ")));
        visitor.visit_seq(self.parts(names.iter().map(|name| format!(".{name}"))))
    }

    fn choose_variant(&mut self, count: usize) -> usize {
        let (tracer, path) = (&mut *self.tracer, &self.place.path);
        if !self.place.is_repeat && tracer.enums_seen.insert(path.clone()) {
            for index in 1..count {
                let mut variants = tracer.variants.clone();
                variants.insert(path.clone(), index);
                tracer.pending.push(variants);
            }
        }
        tracer.variants.get(path).copied().unwrap_or(0)
    }
}

macro_rules! leaves {
    ($($method:ident $kind:literal $visit:ident($($sample:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
            self.note($kind);
            visitor.$visit($($sample)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Value<'_> {
    type Error = Error;

    leaves! {
        deserialize_unit "()" visit_unit();
        deserialize_bool "bool" visit_bool(true);
        deserialize_char "char" visit_char('c');
        deserialize_u8 "u8" visit_u8(1);
        deserialize_u16 "u16" visit_u16(1);
        deserialize_u32 "u32" visit_u32(1);
        deserialize_u64 "u64" visit_u64(1);
        deserialize_u128 "u128" visit_u128(1);
        deserialize_i8 "i8" visit_i8(1);
        deserialize_i16 "i16" visit_i16(1);
        deserialize_i32 "i32" visit_i32(1);
        deserialize_i64 "i64" visit_i64(1);
        deserialize_i128 "i128" visit_i128(1);
        deserialize_f32 "f32" visit_f32(1.0);
        deserialize_f64 "f64" visit_f64(1.0);
        deserialize_bytes "bytes" visit_bytes(&[]);
        deserialize_byte_buf "bytes" visit_bytes(&[]);
    }

    serde::forward_to_deserialize_any! { identifier ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("`{}' needs a format that describes itself, which postcard does not", self.place.path)
    }

    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        self.note("string");
        self.tracer.last_string.clone_from(&self.place.path);
        visitor.visit_str(STRINGS[self.tracer.strings.get(&self.place.path).copied().unwrap_or(0)])
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        if self.place.is_repeat { visitor.visit_none() } else { visitor.visit_some(self.part("?")) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.element(&["[]"]))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.element(&["[key]", "[value]"]))
    }

    fn deserialize_tuple<V: Visitor<'de>>(mut self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.note(format!("tuple of {length}"));
        // The elements of an array are all alike, and share a line.
        let is_array = std::any::type_name::<V::Value>().starts_with('[');
        let step = |index| if is_array { ".*".to_owned() } else { format!(".{index}") };
        visitor.visit_seq(self.parts((0..length).map(step)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.enter::<V::Value>();
        self.fields(fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.enter::<V::Value>();
        let index = self.choose_variant(variants.len());
        let mut value = self.part(&format!("::{}", variants[index]));
        value.note(format!("variant {index}"));
        visitor.visit_enum(Variant { value, index })
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.steps.next().map(|step| seed.deserialize(self.whole.part(&step))).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_key_seed(seed)?.ok_or_else(|| Error::custom("a value without a key"))
    }
}

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Value<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Value<'a>), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.index as u32))?, self.value))
    }
}

impl<'de> de::VariantAccess<'de> for Value<'_> {
    type Error = Error;

    fn unit_variant(mut self) -> Result<(), Error> {
        self.note("()");
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.fields(fields, visitor)
    }
}
