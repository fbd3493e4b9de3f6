//! What a key or a value must be able to do.

/// A key or value could not be encoded, or its bytes are not of the type that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DataError(Box<str>);

impl DataError {
    /// An error with this message.
    #[cold]
    pub fn new(message: impl std::fmt::Display) -> DataError {
        DataError(message.to_string().into())
    }

    #[cold]
    pub(super) fn not_a<T>() -> DataError {
        DataError::new(format_args!("a key or value is not an encoded {}", std::any::type_name::<T>()))
    }
}

pub(super) type Result<T, E = DataError> = std::result::Result<T, E>;

/// Something that can be written as a key or a value. Encodings sort as the things that they encode do.
pub trait Encode {
    /// Whether this stands for no key or value at all, as `()` does. Text output then has no separator.
    const IS_ABSENT: bool = false;

    /// Appends the encoding. `last` says that nothing will follow it, so that it need not mark its end.
    fn encode(&self, out: &mut Vec<u8>, last: bool) -> Result<()>;

    /// Appends the form in which text output shows it.
    fn write_text(&self, out: &mut Vec<u8>) -> Result<()>;

    /// Its bytes, if they are both its whole encoding and its text.
    #[inline(always)]
    fn as_plain(&self) -> Option<&[u8]> {
        None
    }

    /// The whole encoding, made in `scratch` if it must be.
    #[inline(always)]
    fn encoded<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if let Some(bytes) = self.as_plain() {
            return Ok(bytes);
        }
        scratch.clear();
        self.encode(scratch, true)?;
        Ok(scratch)
    }

    /// The text, made in `scratch` if it must be.
    #[inline(always)]
    fn to_text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if let Some(bytes) = self.as_plain() {
            return Ok(bytes);
        }
        scratch.clear();
        self.write_text(scratch)?;
        Ok(scratch)
    }
}

/// A type for a job's keys or values: `Vec<u8>`, `String`, an integer, a float, `bool`, `()`, a tuple of
/// these, or any serde type inside [`Serde`](crate::Serde).
pub trait Data: Encode + Clone + 'static {
    /// Whether [`Encode::as_plain`] always gives its bytes.
    const IS_PLAIN: bool = false;

    /// Takes one off the front of `input`. `last` is as it was for [`Encode::encode`].
    fn decode(input: &mut &[u8], last: bool) -> Result<Self>;

    /// Like [`Data::decode`], reusing this one's memory.
    #[inline(always)]
    fn decode_into(&mut self, input: &mut &[u8], last: bool) -> Result<()> {
        *self = Self::decode(input, last)?;
        Ok(())
    }

    /// Passes over one that is not last.
    #[inline]
    fn skip(input: &mut &[u8]) -> Result<()> {
        Self::decode(input, false).map(drop)
    }

    /// Decodes a whole key or value, such as one of a [binary](crate::InputFormat::Binary) record.
    ///
    /// ```
    /// use mapreduce::{Data, Encode};
    ///
    /// let bytes = ("fig", -3).encoded(&mut Vec::new())?.to_vec();
    /// assert_eq!(<(String, i64)>::from_bytes(&bytes)?, ("fig".to_owned(), -3));
    /// # Ok::<(), mapreduce::Error>(())
    /// ```
    #[inline(always)]
    fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let data = Self::decode(&mut bytes, true)?;
        if bytes.is_empty() { Ok(data) } else { Err(DataError::not_a::<Self>()) }
    }
}

/// Something that can be emitted where a `T` is expected: a `T`, a reference to one, `&str` for `String`,
/// `&[u8]` for `Vec<u8>`, or a tuple of such. Borrowed forms are encoded without being copied first.
pub trait Emit<T>: Encode {
    /// The `T` that it stands for.
    fn into_data(self) -> T;
}

impl<T: Encode + ?Sized> Encode for &T {
    const IS_ABSENT: bool = T::IS_ABSENT;

    #[inline(always)]
    fn encode(&self, out: &mut Vec<u8>, last: bool) -> Result<()> {
        T::encode(self, out, last)
    }

    #[inline(always)]
    fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
        T::write_text(self, out)
    }

    #[inline(always)]
    fn as_plain(&self) -> Option<&[u8]> {
        T::as_plain(self)
    }
}

impl<T: Data> Emit<T> for &T {
    #[inline(always)]
    fn into_data(self) -> T {
        self.clone()
    }
}

/// Decodes into `place`, reusing the memory of what is there.
#[inline(always)]
pub(super) fn decode_reusing<'a, T: Data>(place: &'a mut Option<T>, mut bytes: &[u8]) -> Result<&'a T> {
    Ok(match place {
        Some(data) => data.decode_into(&mut bytes, true).map(|()| data)?,
        None => place.insert(T::from_bytes(bytes)?),
    })
}
