//! The standard types as keys and values, in an encoding whose byte order is their order.
//!
//! | Type | Encoding |
//! |---|---|
//! | Bytes and text | As they are, when nothing follows. Otherwise each zero becomes `00 01`, and `00 00` ends them |
//! | Integers | One byte from -120 to 119. Otherwise a byte that gives the sign and length, then big-endian bytes |
//! | Floats | Big-endian bits, flipped so that they sort as `total_cmp` does |
//! | Tuples | Their parts, one after another |

use std::io::Write;

use super::data::{Data, DataError, Emit, Encode, Result};

macro_rules! emit {
    ($($from:ty => $data:ty),*) => {$(
        impl Emit<$data> for $from {
            #[inline(always)]
            fn into_data(self) -> $data {
                self.into()
            }
        }
    )*};
}
emit!(Vec<u8> => Vec<u8>, &[u8] => Vec<u8>, &str => Vec<u8>, String => Vec<u8>);
emit!(String => String, &str => String, () => (), bool => bool);

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>, last: bool) -> Result<()> {
                encode_bytes(self.as_ref(), out, last);
                Ok(())
            }

            #[inline]
            fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
                self.encode(out, true)
            }

            #[inline(always)]
            fn as_plain(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }
        }
    )*};
}
plain!([u8], Vec<u8>, str, String);

#[inline]
fn encode_bytes(mut bytes: &[u8], out: &mut Vec<u8>, last: bool) {
    if last {
        return out.extend_from_slice(bytes);
    }
    while let Some(zero) = memchr::memchr(0, bytes) {
        out.extend_from_slice(&bytes[..=zero]);
        out.push(1);
        bytes = &bytes[zero + 1..];
    }
    out.extend_from_slice(bytes);
    out.extend_from_slice(&[0, 0]);
}

/// Gives `each` the pieces of the encoded bytes at the front of `input`.
#[inline(always)]
fn decode_bytes(input: &mut &[u8], last: bool, mut each: impl FnMut(&[u8])) -> Result<()> {
    if last {
        each(std::mem::take(input));
        return Ok(());
    }
    loop {
        let zero = memchr::memchr(0, input).unwrap_or(input.len());
        let Some(&mark @ (0 | 1)) = input.get(zero + 1) else { return Err(DataError::not_a::<Vec<u8>>()) };
        each(&input[..zero + usize::from(mark)]);
        *input = &input[zero + 2..];
        if mark == 0 {
            return Ok(());
        }
    }
}

impl Data for Vec<u8> {
    const IS_PLAIN: bool = true;

    #[inline]
    fn decode(input: &mut &[u8], last: bool) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.decode_into(input, last).map(|()| bytes)
    }

    #[inline]
    fn decode_into(&mut self, input: &mut &[u8], last: bool) -> Result<()> {
        self.clear();
        decode_bytes(input, last, |piece| self.extend_from_slice(piece))
    }

    #[inline]
    fn skip(input: &mut &[u8]) -> Result<()> {
        decode_bytes(input, false, |_| ())
    }
}

impl Data for String {
    const IS_PLAIN: bool = true;

    #[inline]
    fn decode(input: &mut &[u8], last: bool) -> Result<Self> {
        let mut text = String::new();
        text.decode_into(input, last).map(|()| text)
    }

    #[inline]
    fn decode_into(&mut self, input: &mut &[u8], last: bool) -> Result<()> {
        let mut bytes = std::mem::take(self).into_bytes();
        bytes.decode_into(input, last)?;
        *self = String::from_utf8(bytes).map_err(|_| DataError::not_a::<Self>())?;
        Ok(())
    }

    #[inline]
    fn skip(input: &mut &[u8]) -> Result<()> {
        Vec::skip(input)
    }
}

impl Encode for () {
    const IS_ABSENT: bool = true;

    #[inline(always)]
    fn encode(&self, _: &mut Vec<u8>, _: bool) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn write_text(&self, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn as_plain(&self) -> Option<&[u8]> {
        Some(&[])
    }
}

impl Data for () {
    const IS_PLAIN: bool = true;

    #[inline(always)]
    fn decode(_: &mut &[u8], _: bool) -> Result<()> {
        Ok(())
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut Vec<u8>, last: bool) -> Result<()> {
        u8::from(*self).encode(out, last)
    }

    fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
        write!(out, "{self}").map_err(DataError::new)
    }
}

impl Data for bool {
    fn decode(input: &mut &[u8], last: bool) -> Result<bool> {
        u8::decode(input, last).map(|number| number != 0)
    }
}

/// First bytes below this give the length of a negative integer, and as many at the top that of a positive one.
const LENGTH_MARKS: u8 = 8;
/// The first byte of zero.
const ZERO: i128 = 128;

/// All integer types share one encoding, so a number may be read back as any type that can hold it.
#[inline(always)]
fn encode_integer(number: i128, out: &mut Vec<u8>) {
    let magnitude = (if number < 0 { !number } else { number }) as u64;
    if magnitude < (ZERO as u64 - u64::from(LENGTH_MARKS)) {
        return out.push((ZERO + number) as u8);
    }
    let len = magnitude.ilog2() as u8 / 8 + 1;
    out.push(if number < 0 { LENGTH_MARKS - len } else { u8::MAX - LENGTH_MARKS + len });
    out.extend_from_slice(&(number as u64).to_be_bytes()[usize::from(8 - len)..]);
}

#[inline(always)]
fn decode_integer(input: &mut &[u8]) -> Option<i128> {
    let (len, sign) = match *input.split_off_first()? {
        mark if mark < LENGTH_MARKS => (LENGTH_MARKS - mark, -1),
        mark if mark > u8::MAX - LENGTH_MARKS => (mark - (u8::MAX - LENGTH_MARKS), 0),
        small => return Some(i128::from(small) - ZERO),
    };
    Some(
        input
            .split_off(..usize::from(len))?
            .iter()
            .fold(sign, |number, byte| number << 8 | i128::from(*byte)),
    )
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>, _: bool) -> Result<()> {
                encode_integer(*self as i128, out);
                Ok(())
            }

            #[inline]
            fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
                out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
                Ok(())
            }
        }

        impl Data for $type {
            #[inline(always)]
            fn decode(input: &mut &[u8], _: bool) -> Result<Self> {
                decode_integer(input).and_then(|number| number.try_into().ok()).ok_or_else(DataError::not_a::<Self>)
            }
        }

        emit!($type => $type);
    )*};
}
integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64);

macro_rules! floats {
    ($($type:ty: $bits:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>, _: bool) -> Result<()> {
                let flip = if self.is_sign_negative() { <$bits>::MAX } else { !(<$bits>::MAX >> 1) };
                out.extend_from_slice(&(self.to_bits() ^ flip).to_be_bytes());
                Ok(())
            }

            fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
                write!(out, "{self}").map_err(DataError::new)
            }
        }

        impl Data for $type {
            #[inline]
            fn decode(input: &mut &[u8], _: bool) -> Result<Self> {
                let (bytes, rest) = input.split_first_chunk().ok_or_else(DataError::not_a::<Self>)?;
                *input = rest;
                let bits = <$bits>::from_be_bytes(*bytes);
                let flip = if bits.leading_ones() == 0 { <$bits>::MAX } else { !(<$bits>::MAX >> 1) };
                Ok(Self::from_bits(bits ^ flip))
            }
        }

        emit!($type => $type);
    )*};
}
floats!(f32: u32, f64: u64);

macro_rules! tuple {
    ($($part:ident $data:ident $index:tt),*; $last_part:ident $last_data:ident $last:tt) => {
        impl<$($part: Encode,)* $last_part: Encode> Encode for ($($part,)* $last_part) {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>, last: bool) -> Result<()> {
                $(self.$index.encode(out, false)?;)*
                self.$last.encode(out, last)
            }

            fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
                $(self.$index.write_text(out)?; out.push(b'\t');)*
                self.$last.write_text(out)
            }
        }

        impl<$($part: Data,)* $last_part: Data> Data for ($($part,)* $last_part) {
            #[inline]
            fn decode(input: &mut &[u8], last: bool) -> Result<Self> {
                Ok(($($part::decode(input, false)?,)* $last_part::decode(input, last)?))
            }

            #[inline]
            fn decode_into(&mut self, input: &mut &[u8], last: bool) -> Result<()> {
                $(self.$index.decode_into(input, false)?;)*
                self.$last.decode_into(input, last)
            }

            #[inline]
            fn skip(input: &mut &[u8]) -> Result<()> {
                $($part::skip(input)?;)*
                $last_part::skip(input)
            }
        }

        impl<$($part: Emit<$data>, $data,)* $last_part: Emit<$last_data>, $last_data>
            Emit<($($data,)* $last_data)> for ($($part,)* $last_part)
        {
            #[inline]
            fn into_data(self) -> ($($data,)* $last_data) {
                ($(self.$index.into_data(),)* self.$last.into_data())
            }
        }
    };
}
tuple!(A T 0; B U 1);
tuple!(A T 0, B U 1; C V 2);
tuple!(A T 0, B U 1, C V 2; D W 3);
tuple!(A T 0, B U 1, C V 2, D W 3; E X 4);
