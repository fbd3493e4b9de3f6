use proto::ClusterId;

use super::*;

fn empty() -> FileSystem {
    FileSystem::new(ClusterId(1), 0)
}

fn issue(fs: &mut FileSystem, rank: Rank, groups: &[&str], now: Millis) -> Claims {
    let groups = groups.iter().map(ToString::to_string).collect();
    let claims = Claims { groups, ..Claims::new("ann", rank, fs.users.next_issued("ann", now)) };
    fs.change_users(UserChange::Add(claims.clone()), now).unwrap();
    claims
}

fn rights(fs: &FileSystem, claims: &Claims) -> Option<(Rank, String)> {
    fs.users.table.authorize(claims.clone()).ok().map(|claims| (claims.rank, claims.groups.join(",")))
}

fn revoke_token(claims: &Claims) -> UserChange {
    UserChange::RevokeToken { user: claims.user.clone(), issued: claims.issued, expires: claims.expires }
}

#[test]
fn adding_only_adds_and_setting_changes_what_it_names() {
    let mut fs = empty();
    let first = issue(&mut fs, Rank::Admin, &["a", "b"], 10);
    let second = issue(&mut fs, Rank::User, &["c", "a"], 10);
    assert_ne!(first.token_id(), second.token_id());
    assert_eq!(rights(&fs, &second), Some((Rank::Admin, "a,b,c".into())));

    let set = |groups, admin| UserChange::Set { name: "ann".into(), groups, admin };
    fs.change_users(set(None, Some(false)), 20).unwrap();
    assert_eq!(rights(&fs, &first), Some((Rank::User, "a,b,c".into())));
    fs.change_users(set(Some(vec![String::new()]), Some(true)), 20).unwrap_err();
    fs.change_users(set(Some(Vec::new()), None), 20).unwrap();
    assert_eq!(rights(&fs, &first), Some((Rank::User, String::new())));
}

#[test]
fn a_token_whose_turn_has_passed_is_not_issued() {
    let mut fs = empty();
    let first = issue(&mut fs, Rank::User, &[], 10);
    let twin = UserChange::Add(Claims { rank: Rank::Admin, ..first.clone() });
    assert!(fs.change_users(twin, 10).unwrap_err().is_transient());
    assert_eq!(rights(&fs, &first), Some((Rank::User, String::new())));
}

#[test]
fn a_token_from_the_keys_brings_its_user_and_never_promotes_one() {
    let mut fs = empty();
    let (token, link) = (Claims::new("ann", Rank::Admin, 5), Claims::new("ann", Rank::Admin, 5).until(50));
    fs.change_users(UserChange::Seen(link.clone()), 10).unwrap();
    assert!(fs.users.table.users["ann"].admin && fs.users.is_unlisted(&token));
    fs.change_users(UserChange::Set { name: "ann".into(), groups: None, admin: Some(false) }, 10).unwrap();
    fs.change_users(UserChange::Seen(token.clone()), 10).unwrap();
    assert!(!fs.users.is_unlisted(&token) && !fs.users.is_unlisted(&link));
    assert_eq!(rights(&fs, &token), Some((Rank::User, String::new())));
}

#[test]
fn entries_of_the_first_release_replace_rights_and_revoke_by_the_clock() {
    let mut fs = empty();
    fs.add_user(User { admin: true, groups: vec!["a".into()], ..User::new("ann") }, 10).unwrap();
    fs.revoke_user("ann", 20);
    fs.revoke_user("nobody", 20);
    fs.add_user(User::new("ann"), 30).unwrap();
    assert_eq!(Vec::from_iter(fs.users.table.users.values()), [&User { since: 21, ..User::new("ann") }]);
    let from_a_snapshot = Users::from(fs.users.table.users.clone());
    assert_eq!(fs.users.table, from_a_snapshot.table);
}

#[test]
fn a_revoked_administrator_comes_back_as_one_only_if_asked() {
    let mut fs = empty();
    issue(&mut fs, Rank::Admin, &["a"], 10);
    for rank in [Rank::User, Rank::Admin] {
        fs.change_users(UserChange::Revoke("ann".into()), 20).unwrap();
        let token = issue(&mut fs, rank, &[], 30);
        assert_eq!(rights(&fs, &token), Some((rank, "a".into())));
        assert_eq!(proto::users::time_of(token.issued) / 10, 3);
    }
}

#[test]
fn a_full_table_takes_no_new_user_but_still_recovers_one() {
    let mut fs = empty();
    issue(&mut fs, Rank::User, &[], 10);
    (1..MAX_USERS).for_each(|number| fs.users.put(User::new(&number.to_string())));
    issue(&mut fs, Rank::User, &[], 10);
    let bob = Claims::new("bob", Rank::Admin, 10);
    assert!(matches!(fs.change_users(UserChange::Add(bob.clone()), 10), Err(Error::OverLimit { .. })));
    fs.change_users(UserChange::Recover(bob), 10).unwrap();
}

#[test]
fn a_full_list_drops_its_oldest_token_but_never_a_revoked_one() {
    let mut fs = empty();
    let revoked = issue(&mut fs, Rank::User, &[], 0);
    fs.change_users(revoke_token(&revoked), 0).unwrap();
    let oldest = issue(&mut fs, Rank::User, &[], 0);
    (0..MAX_TOKENS as u64).for_each(|number| fs.users.list("ann", 100 + number, None));
    assert_eq!(fs.users.tokens["ann"].len(), MAX_TOKENS);
    assert!(!fs.users.is_unlisted(&revoked) && rights(&fs, &revoked).is_none());
    assert!(fs.users.is_unlisted(&oldest) && rights(&fs, &oldest).is_some());
}

#[test]
fn exactly_the_revoked_tokens_are_refused_however_the_clock_jumps() {
    for seed in 0..200 {
        let (mut random, mut fs) = (fastrand::Rng::with_seed(seed), empty());
        // As from 0.1.0 or from the keys: the masters do not know when it was issued.
        let unlisted = Claims::new("ann", Rank::User, 2000);
        let mut tokens = vec![(issue(&mut fs, Rank::User, &[], 500), true), (unlisted, true)];
        for _ in 0..30 {
            let now = random.u64(..1000);
            match random.u8(..5) {
                0 => {
                    fs.change_users(UserChange::Revoke("ann".into()), now).unwrap();
                    tokens.iter_mut().for_each(|(_, is_good)| *is_good = false);
                }
                1 => {
                    let chosen = random.usize(..tokens.len());
                    fs.change_users(revoke_token(&tokens[chosen].0), now).unwrap();
                    tokens[chosen].1 = false;
                }
                _ => tokens.push((issue(&mut fs, Rank::User, &[], now), true)),
            }
            for (token, is_good) in &tokens {
                let of_job = Claims { job: Some("job".into()), ..token.clone() };
                assert_eq!(
                    [token, &of_job].map(|claims| rights(&fs, claims).is_some()),
                    [*is_good; 2],
                    "seed {seed}"
                );
            }
        }
    }
}
