//! Finding the caller's token, and handing it out in the forms that Hadoop's Java client keeps tokens in.
//!
//! A Hadoop token is four byte strings, each preceded by its length: identifier, password, kind and service.
//! Ours travels as the password.

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use proto::Error;
use proto::auth::TokenFault;
use serde_json::json;

use super::params::Params;
use super::{Call, Result, reply};

/// The start of a Hadoop credentials file: its magic bytes and format 0.
const TOKEN_FILE_HEADER: &[u8] = b"HDTS\0";
/// In a Hadoop variable-length integer, a first byte of this less n says that n big-endian bytes follow.
const LENGTH_MARK: u8 = 0x90;

/// The token in `delegation=`, bare or in Hadoop's form, or else in an `Authorization: Bearer` header.
pub(super) fn presented(params: &Params<'_>, headers: &HeaderMap) -> Result<String> {
    if let Some(token) = params.text("delegation")? {
        return Ok(password_of(&token).unwrap_or(token));
    }
    let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    Ok(bearer.ok_or(Error::BadToken(TokenFault::Missing))?.to_owned())
}

impl Call<'_> {
    pub(super) fn delegation_token(&self) -> Result {
        reply(
            json!({ "Token": { "urlString": BASE64.encode(self.hadoop_token(self.authority()?.as_str())) } }),
        )
    }

    /// Tokens are not renewed: the answer is when this one ends.
    pub(super) fn token_expiry(&self) -> Result {
        reply(json!({ "long": self.client.claims().expires.unwrap_or(i64::MAX as u64) }))
    }

    /// A file for `HADOOP_TOKEN_FILE_LOCATION`. Hadoop picks a token by the server's IP address or, if so
    /// configured, by its name; the file has an entry for each.
    pub(super) async fn token_file(&self) -> Result {
        let named = self.authority()?.to_string();
        let resolved = tokio::net::lookup_host(&named).await.into_iter().flatten();
        let services: Vec<_> = resolved.map(|address| address.to_string()).chain([named.clone()]).collect();
        let mut file = TOKEN_FILE_HEADER.to_vec();
        put_length(&mut file, services.len());
        for service in &services {
            put_bytes(&mut file, service.as_bytes());
            file.extend(self.hadoop_token(service));
        }
        // No secret keys follow.
        put_length(&mut file, 0);
        Ok(([(CONTENT_TYPE, "application/octet-stream")], file).into_response())
    }

    fn hadoop_token(&self, service: &str) -> Vec<u8> {
        let kind =
            if self.gateway.host.secret.uses_tls() { "SWEBHDFS delegation" } else { "WEBHDFS delegation" };
        wrap(&self.client.claims().user, self.client.transport().token().reveal(), kind, service)
    }
}

fn wrap(owner: &str, password: &str, kind: &str, service: &str) -> Vec<u8> {
    // Version 0 and the owner; then renewer, real user, issue time, expiry, sequence number and key, all empty.
    let mut identifier = vec![0];
    put_bytes(&mut identifier, owner.as_bytes());
    identifier.extend([0; 6]);
    let mut token = Vec::new();
    for field in [&identifier, password.as_bytes(), kind.as_bytes(), service.as_bytes()] {
        put_bytes(&mut token, field);
    }
    token
}

fn password_of(wrapped: &str) -> Option<String> {
    let decoded = BASE64.decode(wrapped).ok()?;
    let mut rest = decoded.as_slice();
    let _identifier = take_bytes(&mut rest)?;
    String::from_utf8(take_bytes(&mut rest)?.to_vec()).ok()
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    let (bytes, unused) = (length.to_be_bytes(), length.leading_zeros() as usize / 8);
    match i8::try_from(length) {
        Ok(short) => out.push(short.cast_unsigned()),
        Err(_) => out.extend([LENGTH_MARK - (bytes.len() - unused) as u8].iter().chain(&bytes[unused..])),
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.extend(bytes);
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *input.split_off_first()? {
        short @ ..0x80 => short.into(),
        mark => {
            let digits = input.split_off(..usize::from(LENGTH_MARK.checked_sub(mark)?))?;
            digits.iter().fold(0, |length: usize, digit| length << 8 | usize::from(*digit))
        }
    };
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn lengths_are_written_as_hadoop_writes_them() {
        let mut out = Vec::new();
        [127, 128, 300].into_iter().for_each(|length| put_length(&mut out, length));
        assert_eq!(out, [0x7f, 0x8f, 0x80, 0x8e, 0x01, 0x2c]);
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn a_wrapped_token_comes_back(owner in ".{0,60}", password in "[a-z]{0,400}") {
            let wrapped = BASE64.encode(wrap(&owner, &password, "kind", "host:1"));
            prop_assert_eq!(password_of(&wrapped), Some(password));
        }

        #[test]
        fn fuzz_delegation_tokens(bytes in fuzz::bytes(vec![wrap("ann", &"p".repeat(130), "kind", "host:1")])) {
            prop_assert!(password_of(&BASE64.encode(&bytes)).is_none_or(|password| password.len() < bytes.len()));
        }
    }
}
