//! Who is calling, and what they may touch.
//!
//! Servers share one [`Secret`]. A [`Token`] is a set of [`Claims`] signed with it, so any server can
//! check a caller without asking another; their rights come from [the table of users](crate::users). A token alone
//! reads and writes no bytes: that takes a short-lived [`Grant`], which a master signs after it has checked those.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::rpc::encode;
use crate::tls::{Authority, Pin};
use crate::units::Millis;
use crate::{ChunkId, Error, FileId, IoContext, Result, TokenId};

/// How long a grant lasts. A reader that needs longer has it renewed.
pub const GRANT_LIFETIME: Millis = 10 * 60 * 1000;

/// Marks the format of a token, and lets secret scanners find one.
const TOKEN_PREFIX: &str = "qn1_";

/// The name under which servers act.
pub const SERVER_USER: &str = "quern";

/// The keys that every server of a cluster holds. Clients and tasks never see them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    key: [u8; 32],
    /// A cluster without one stays on loopback.
    authority: Option<Arc<Authority>>,
}

/// What a caller may do, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rank {
    /// Bound by owner, group and mode.
    User,
    /// Passes every permission check and may run `dfs admin`.
    Admin,
    /// One of the cluster's own processes.
    Server,
}

/// Who a caller is. A server replaces the token's own `groups` and `rank` by those in the table of users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub user: String,
    pub groups: Vec<String>,
    pub rank: Rank,
    /// The [generation and time](crate::users) of issue, which tell a user's tokens apart. A derived token keeps
    /// them, and so is revoked with its original.
    pub issued: u64,
    pub expires: Option<Millis>,
    /// The job whose tasks hold this token, with the rights of its submitter. It ends with the job.
    pub job: Option<String>,
}

/// Signed claims, followed by a dot and the pin of the cluster's authority if it uses TLS.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum TokenFault {
    #[error("missing")]
    Missing,
    #[error("not one of this cluster's")]
    Foreign,
    #[error("not for a cluster on another machine")]
    LoopbackOnly,
    #[error("expired")]
    Expired,
    #[error("revoked")]
    Revoked,
    #[error("a task's, and its job has ended")]
    JobEnded,
}

/// What a grant is for.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Scope<'a> {
    /// The first `length` bytes of a chunk.
    Read {
        chunk: ChunkId,
        length: u64,
    },
    Write {
        chunk: ChunkId,
        version: u32,
    },
    AppendRecords {
        file: FileId,
    },
    Shuffle {
        job: &'a str,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub expires: Millis,
    signature: Signature,
}

type Signature = [u8; 16];

/// Everything that is signed. The variant keeps one kind of signature from passing as another.
#[derive(Serialize)]
enum Signed<'a> {
    Token(&'a Claims),
    Grant(Scope<'a>, Millis),
}

impl Claims {
    pub fn new(user: &str, rank: Rank, now: Millis) -> Self {
        Self { user: user.to_owned(), groups: Vec::new(), rank, issued: now, expires: None, job: None }
    }

    /// The claims of a derived token, which ends at `deadline` if the original has not by then.
    pub fn until(&self, deadline: Millis) -> Self {
        Self { expires: Some(self.expires.map_or(deadline, |expires| expires.min(deadline))), ..self.clone() }
    }

    pub fn token_id(&self) -> TokenId {
        TokenId::of(&self.user, self.issued)
    }

    pub fn is_admin(&self) -> bool {
        self.rank >= Rank::Admin
    }

    pub fn forbid(&self, action: impl fmt::Display) -> Error {
        Error::Forbidden { user: self.user.clone(), action: action.to_string() }
    }
}

impl Secret {
    pub fn generate() -> Result<Self> {
        let mut key = [0; 32];
        File::open("/dev/urandom")
            .and_then(|mut random| random.read_exact(&mut key))
            .context("/dev/urandom")?;
        Ok(Self::from_bytes(key))
    }

    /// A secret for a cluster that spans machines.
    pub fn generate_with_tls() -> Result<Self> {
        Ok(Self { authority: Some(Arc::new(Authority::generate()?)), ..Self::generate()? })
    }

    pub const fn from_bytes(key: [u8; 32]) -> Self {
        Self { key, authority: None }
    }

    pub fn authority(&self) -> Option<&Arc<Authority>> {
        self.authority.as_ref()
    }

    pub fn uses_tls(&self) -> bool {
        self.authority.is_some()
    }

    pub fn issue(&self, claims: &Claims) -> Token {
        let signed = BASE64.encode(encode(&(claims, self.sign(&Signed::Token(claims)))));
        Token(match &self.authority {
            Some(authority) => format!("{TOKEN_PREFIX}{signed}.{}", BASE64.encode(encode(authority.pin()))),
            None => format!("{TOKEN_PREFIX}{signed}"),
        })
    }

    pub fn verify(&self, token: &str, now: Millis) -> Result<Claims> {
        let (claims, _) = open_token(token)
            .filter(|(claims, signature)| self.has_signed(&Signed::Token(claims), signature))
            .ok_or(Error::BadToken(TokenFault::Foreign))?;
        if claims.expires.is_some_and(|expiry| expiry <= now) {
            return Err(Error::BadToken(TokenFault::Expired));
        }
        Ok(claims)
    }

    pub fn grant(&self, scope: Scope<'_>, now: Millis) -> Grant {
        let expires = now + GRANT_LIFETIME;
        Grant { expires, signature: self.sign(&Signed::Grant(scope, expires)) }
    }

    pub fn check(&self, grant: &Grant, scope: Scope<'_>, now: Millis) -> Result<()> {
        if grant.expires <= now {
            return Err(Error::BadGrant);
        }
        self.check_renewable(grant, scope)
    }

    /// Accepts an expired grant too: it proves that its holder once opened the data, as a descriptor would.
    pub fn check_renewable(&self, grant: &Grant, scope: Scope<'_>) -> Result<()> {
        let genuine = self.has_signed(&Signed::Grant(scope, grant.expires), &grant.signature);
        if genuine { Ok(()) } else { Err(Error::BadGrant) }
    }

    fn sign(&self, what: &Signed<'_>) -> Signature {
        let hash = blake3::keyed_hash(&self.key, &encode(what));
        std::array::from_fn(|i| hash.as_bytes()[i])
    }

    fn has_signed(&self, what: &Signed<'_>, signature: &Signature) -> bool {
        constant_time_eq::constant_time_eq_16(&self.sign(what), signature)
    }
}

impl Token {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    /// The text to send or store. There is no `Display`, so that a token never reaches a log by accident.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// What the token says of its holder, unchecked: enough for a client to learn its own user name.
    pub fn claims(&self) -> Result<Claims> {
        open_token(&self.0).map(|(claims, _)| claims).ok_or(Error::BadToken(TokenFault::Foreign))
    }

    pub(crate) fn pin(&self) -> Option<Pin> {
        unpack(self.0.split_once('.')?.1)
    }
}

fn unpack<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
    postcard::from_bytes(&BASE64.decode(text).ok()?).ok()
}

fn open_token(token: &str) -> Option<(Claims, Signature)> {
    unpack(token.strip_prefix(TOKEN_PREFIX)?.split('.').next()?)
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    const OURS: Secret = Secret::from_bytes([1; 32]);
    const THEIRS: Secret = Secret::from_bytes([2; 32]);

    #[test]
    fn a_token_holds_in_its_own_cluster_until_it_expires() {
        let claims = Claims { expires: Some(50), ..Claims::new("ann", Rank::User, 10) };
        let token = OURS.issue(&claims);
        assert_eq!(OURS.verify(token.reveal(), 49), Ok(claims));
        assert_eq!(OURS.verify(token.reveal(), 50), Err(Error::BadToken(TokenFault::Expired)));
        assert_eq!(THEIRS.verify(token.reveal(), 49), Err(Error::BadToken(TokenFault::Foreign)));
    }

    #[test]
    fn a_grant_opens_only_what_it_names() {
        let read = |length| Scope::Read { chunk: ChunkId(7), length };
        let grant = OURS.grant(read(100), 0);
        assert_eq!(OURS.check(&grant, read(100), 1), Ok(()));
        assert_eq!(OURS.check(&grant, read(101), 1), Err(Error::BadGrant));
        assert_eq!(
            OURS.check(&grant, Scope::Write { chunk: ChunkId(7), version: 100 }, 1),
            Err(Error::BadGrant)
        );
        assert_eq!(OURS.check(&grant, read(100), GRANT_LIFETIME), Err(Error::BadGrant));
        assert_eq!(OURS.check_renewable(&grant, read(100)), Ok(()));
    }

    fn ann() -> Claims {
        Claims { groups: vec!["staff".into()], ..Claims::new("ann", Rank::User, 10) }
    }

    fn signed_ann() -> Vec<u8> {
        BASE64.decode(&OURS.issue(&ann()).reveal()[TOKEN_PREFIX.len()..]).unwrap()
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_tokens(text in fuzz::text(&[OURS.issue(&ann()).reveal()]), signed in fuzz::bytes(vec![signed_ann()])) {
            for text in [text, format!("{TOKEN_PREFIX}{0}.{0}", BASE64.encode(signed))] {
                let token = Token::new(&text);
                _ = (token.claims(), token.pin());
                prop_assert!(OURS.verify(&text, 0).ok().is_none_or(|claims| claims == ann()));
                prop_assert!(THEIRS.verify(&text, 0).is_err());
            }
        }
    }
}
