//! The serializer.

use serde::{Serialize, ser};

use crate::api::data::{DataError, Encode, Result};

pub(super) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    fn put(&mut self, value: impl Encode) -> Result<()> {
        value.encode(self.0, false)
    }

    fn put_item(&mut self, item: &(impl Serialize + ?Sized)) -> Result<()> {
        self.put(true)?;
        item.serialize(self)
    }
}

macro_rules! primitives {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<()> {
            self.put(value)
        }
    )*};
}

impl ser::Serializer for &mut Writer<'_> {
    type Ok = ();
    type Error = DataError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    primitives!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    primitives!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    primitives!(serialize_f32: f32, serialize_f64: f64);
    primitives!(serialize_bool: bool, serialize_str: &str, serialize_bytes: &[u8]);

    fn serialize_u128(self, value: u128) -> Result<()> {
        self.put(((value >> 64) as u64, value as u64))
    }

    fn serialize_i128(self, value: i128) -> Result<()> {
        self.put(((value >> 64) as i64, value as u64))
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.put(u32::from(value))
    }

    fn serialize_none(self) -> Result<()> {
        self.put(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.put_item(value)
    }

    fn serialize_unit(self) -> Result<()> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, variant: u32, _: &str) -> Result<()> {
        self.put(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        variant: u32,
        _: &str,
        value: &T,
    ) -> Result<()> {
        self.put(variant)?;
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, variant: u32, _: &str, _: usize) -> Result<Self> {
        self.put(variant).map(|()| self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: &str, variant: u32, _: &str, _: usize) -> Result<Self> {
        self.put(variant).map(|()| self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl ser::SerializeSeq for &mut Writer<'_> {
    type Ok = ();
    type Error = DataError;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        self.put_item(item)
    }

    fn end(self) -> Result<()> {
        self.put(false)
    }
}

impl ser::SerializeMap for &mut Writer<'_> {
    type Ok = ();
    type Error = DataError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.put_item(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(&mut **self)
    }

    fn end(self) -> Result<()> {
        self.put(false)
    }
}

macro_rules! fields {
    ($($trait:ident::$method:ident($($name:ident)?)),*) => {$(
        impl ser::$trait for &mut Writer<'_> {
            type Ok = ();
            type Error = DataError;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<()> {
                value.serialize(&mut **self)
            }

            $(fn skip_field(&mut self, $name: &str) -> Result<()> {
                Err(DataError::new(format_args!("a key or value cannot leave out its field `{}`", $name)))
            })?

            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}
fields!(SerializeTuple::serialize_element(), SerializeTupleStruct::serialize_field());
fields!(SerializeTupleVariant::serialize_field());
fields!(SerializeStruct::serialize_field(_name), SerializeStructVariant::serialize_field(_name));
