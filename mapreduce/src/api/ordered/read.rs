//! The deserializer.

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use crate::api::data::{Data, DataError, Result};

pub(super) struct Reader<'a, 'b>(pub &'a mut &'b [u8]);

impl Reader<'_, '_> {
    fn take<T: Data>(&mut self) -> Result<T> {
        T::decode(self.0, false)
    }
}

macro_rules! primitives {
    ($($method:ident: $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.take()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'_, '_> {
    type Error = DataError;

    primitives!(deserialize_u8: visit_u8, deserialize_u16: visit_u16, deserialize_u32: visit_u32);
    primitives!(deserialize_i8: visit_i8, deserialize_i16: visit_i16, deserialize_i32: visit_i32);
    primitives!(deserialize_u64: visit_u64, deserialize_i64: visit_i64, deserialize_bool: visit_bool);
    primitives!(deserialize_f32: visit_f32, deserialize_f64: visit_f64);
    primitives!(deserialize_str: visit_string, deserialize_string: visit_string);
    primitives!(deserialize_bytes: visit_byte_buf, deserialize_byte_buf: visit_byte_buf);
    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(DataError::new("a key or value cannot be of a flattened, untagged or self-describing type"))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (high, low): (u64, u64) = self.take()?;
        visitor.visit_u128(u128::from(high) << 64 | u128::from(low))
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (high, low): (i64, u64) = self.take()?;
        visitor.visit_i128(i128::from(high) << 64 | i128::from(low))
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_char(char::from_u32(self.take()?).ok_or_else(DataError::not_a::<char>)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.take()? { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, left: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Fields { reader: self, left })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::SeqAccess<'de> for Reader<'_, '_> {
    type Error = DataError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.take::<bool>()?.then(|| seed.deserialize(self)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Reader<'_, '_> {
    type Error = DataError;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }
}

struct Fields<'r, 'a, 'b> {
    reader: &'r mut Reader<'a, 'b>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Fields<'_, '_, '_> {
    type Error = DataError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Reader<'_, '_> {
    type Error = DataError;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        seed.deserialize(self.take::<u32>()?.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Reader<'_, '_> {
    type Error = DataError;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
