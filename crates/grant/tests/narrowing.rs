//! Narrowing only shrinks, and a token that isn't exactly what was signed grants nothing.
#![allow(clippy::unwrap_used)]

use biscuit_auth::{BlockBuilder, UnverifiedBiscuit};
use mcp_receipt_core::{Draft, GrantUse, Hash, SecretKey, State, body::Taint};
use mcp_receipt_grant::{
    Argument, Bound, Decision, Error, Grant, Kind, Policy, Situation, Term, Test, Use,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const NAMES: [&str; 4] = ["read", "read_all", "Read", "write"];
const GLOBS: [&str; 6] = ["*", "read*", "read", "{read,write}", "?ead", "write"];
const VALUES: [&str; 6] = [
    "/a",
    "/a/b",
    "/ab",
    "/a/../c",
    "https://x.test/",
    "https://w.x.test/",
];

fn key() -> SecretKey {
    SecretKey::from_seed("example.com/issuer", &[7; 32]).unwrap()
}

fn tools(glob: &str) -> Grant {
    Grant::issue(&key(), &[Term::Tool(glob.into())]).unwrap()
}

fn term() -> impl Strategy<Value = Term> {
    let glob = || select(&GLOBS[..]).prop_map(str::to_owned);
    let limits = [
        (Test::Is, "/a"),
        (Test::Under, "/a"),
        (Test::Under, "/"),
        (Test::Host, "*.x.test"),
    ];
    let bound = (
        glob(),
        select(vec!["path", "url", "path,url"]),
        select(limits.to_vec()),
    );
    prop_oneof![
        6 => glob().prop_map(Term::Tool),
        2 => glob().prop_map(Term::Prompt),
        2 => glob().prop_map(Term::Resource),
        3 => bound.prop_map(|(tool, names, (test, value))| {
            Term::Argument(Bound::new(&tool, names, test, value).unwrap())
        }),
        1 => select(&NAMES[..]).prop_map(|name| Term::Method(name.into())),
        2 => select(vec![Term::Sampling, Term::Elicitation]),
        1 => select(Kind::ALL).prop_map(Term::Without),
        1 => select(&NAMES[..2]).prop_map(|name| Term::Server(name.into())),
        1 => (0..2u8).prop_map(|code| Term::Digest(Hash::of(&[code]))),
        1 => (0..3u64).prop_map(Term::Expires),
        1 => (0..2u64).prop_map(Term::Calls),
    ]
}

fn term_or_mark() -> impl Strategy<Value = Term> {
    let glob = || select(&GLOBS[..]).prop_map(str::to_owned);
    prop_oneof![
        4 => term(),
        1 => glob().prop_map(Term::Taints),
        1 => glob().prop_map(Term::CleanOnly),
    ]
}

fn tainted() -> GrantUse {
    let key = key();
    let mut state = State::default();
    let mut draft = Draft::genesis(&key, "example.com/log", None, 0).unwrap();
    draft.push(&Taint::default()).unwrap();
    draft.commit(&mut state);
    state.grants().clone()
}

/// The answer to each of a fixed set of questions.
fn answers(policy: &Policy) -> Vec<Decision> {
    answers_after(policy, &GrantUse::default())
}

fn answers_after(policy: &Policy, used: &GrantUse) -> Vec<Decision> {
    let mut answers = Vec::new();
    for at in 0..8u8 {
        let server = NAMES[usize::from(at & 1)];
        let digest = Hash::of(&[at >> 1 & 1]);
        let now = Situation {
            server,
            digest,
            time: u64::from(at >> 2),
            used,
        };
        let mut ask = |request: Use<'_>| answers.push(policy.decide(&request, &now));
        for request in [
            Use::Any,
            Use::Sampling,
            Use::Elicitation,
            Use::Resource(None),
        ] {
            ask(request);
        }
        for name in NAMES {
            for request in [
                Use::Prompt(name),
                Use::Resource(Some(name)),
                Use::Method(name),
            ] {
                ask(request);
            }
            ask(Use::Tool {
                name,
                arguments: None,
            });
            for (value, given) in VALUES.iter().flat_map(|v| [(v, "path"), (v, "url")]) {
                let arguments = |key: &str| match key == given {
                    true => Argument::Values(vec![value.to_string()]),
                    false => Argument::Absent,
                };
                ask(Use::Tool {
                    name,
                    arguments: Some(&arguments),
                });
            }
        }
    }
    answers
}

fn width(decision: &Decision) -> u8 {
    match decision {
        Decision::Denied(_) => 0,
        Decision::Undecidable => 1,
        Decision::Allowed => 2,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_chain_of_narrowings_allows_what_its_parent_denies(
        first in vec(term(), 0..8),
        narrowings in vec(vec(term(), 0..4), 1..4),
    ) {
        let mut grant = Grant::issue(&key(), &first).unwrap();
        let mut before = answers(grant.policy());
        for terms in narrowings {
            grant = grant.narrow(&terms).unwrap();
            let after = answers(grant.policy());
            prop_assert!(after.iter().zip(&before).all(|(new, old)| width(new) <= width(old)));
            before = after;
        }
        // What a log holds decides the same.
        let recorded = Policy::from_record(grant.policy().record().clone()).unwrap();
        prop_assert_eq!(answers(&recorded), before);
    }

    #[test]
    fn no_chain_of_narrowings_removes_a_mark(
        first in vec(term_or_mark(), 0..8),
        narrowings in vec(vec(term_or_mark(), 0..4), 1..4),
    ) {
        let used = tainted();
        let mut parent = Grant::issue(&key(), &first).unwrap();
        for terms in narrowings {
            let child = parent.narrow(&terms).unwrap();
            let recorded = Policy::from_record(child.policy().record().clone()).unwrap();
            let alone = Grant::issue(&key(), &terms).unwrap();
            for name in NAMES {
                for is_marked in [Policy::taints, Policy::is_clean_only] {
                    let expected = is_marked(parent.policy(), name) || is_marked(alone.policy(), name);
                    prop_assert_eq!(is_marked(&recorded, name), expected);
                }
            }
            let [before, after] = [parent.policy(), &recorded].map(|own| answers_after(own, &used));
            prop_assert!(after.iter().zip(&before).all(|(new, old)| width(new) <= width(old)));
            parent = child;
        }
    }
}

#[test]
fn a_mark_grants_nothing_and_takes_away_only_under_taint() {
    let marks = [Term::Taints("*".into()), Term::CleanOnly("*".into())];
    let nothing = Grant::issue(&key(), &[]).unwrap();
    let marked = tools("*").narrow(&marks).unwrap();
    let widths = |answers: Vec<Decision>| Vec::from_iter(answers.iter().map(width));
    assert_eq!(
        answers(Grant::issue(&key(), &marks).unwrap().policy()),
        answers(nothing.policy())
    );
    assert_eq!(answers(marked.policy()), answers(tools("*").policy()));
    assert_eq!(
        widths(answers_after(marked.policy(), &tainted())),
        widths(answers(nothing.policy()))
    );
}

#[test]
fn a_narrowing_takes_away_only_what_it_says() {
    let wide = Grant::issue(&key(), &[Term::Tool("read*".into()), Term::Sampling]).unwrap();
    let allowed = |grant: &Grant| {
        answers(grant.policy())
            .iter()
            .filter(|answer| width(answer) == 2)
            .count()
    };
    assert_eq!(
        answers(wide.narrow(&[Term::Tool("*".into())]).unwrap().policy()),
        answers(wide.policy())
    );
    let quiet = wide.narrow(&[Term::Without(Kind::Sampling)]).unwrap();
    assert_eq!(
        allowed(&wide) - allowed(&quiet),
        8,
        "once in each situation"
    );
}

#[test]
fn no_changed_character_changes_what_a_token_grants() {
    let grant = tools("read*").narrow(&[Term::Tool("read".into())]).unwrap();
    let mut refused = 0;
    for at in 0..grant.expose().len() {
        let mut text = grant.expose().as_bytes().to_vec();
        text[at] = if text[at] == b'A' { b'Q' } else { b'A' };
        match String::from_utf8(text).unwrap().parse::<Grant>() {
            Ok(same) => assert_eq!(same.policy().record(), grant.policy().record(), "at {at}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > grant.expose().len() - 8, "{refused}");
}

#[test]
fn a_narrowing_cannot_be_taken_off_again() {
    use biscuit_auth::format::schema;
    use prost::Message;

    let narrow = tools("*").narrow(&[Term::Tool("read".into())]).unwrap();
    let mut token = schema::Biscuit::decode(biscuit(&narrow).to_vec().unwrap().as_slice()).unwrap();
    token.blocks.clear();
    let stripped = UnverifiedBiscuit::from(token.encode_to_vec())
        .unwrap()
        .to_base64()
        .unwrap();
    assert_eq!(stripped.parse::<Grant>().unwrap_err(), Error::Altered);
}

#[test]
fn what_another_tool_added_and_we_cannot_check_fails_closed() {
    for source in [
        "check if time($t), $t < 2020-01-01T00:00:00Z;",
        r#"tool($name) <- prompt($name);"#,
        r#"colour("blue");"#,
        "calls(3);",
        r#"issuer("another");"#,
    ] {
        let added = biscuit(&tools("*"))
            .append(BlockBuilder::new().code(source).unwrap())
            .unwrap();
        let parsed = added.to_base64().unwrap().parse::<Grant>();
        assert!(
            matches!(parsed, Err(Error::Unknown(_))),
            "{source}: {parsed:?}"
        );
    }
}

#[test]
fn a_sealed_token_works_but_cannot_be_narrowed() {
    let sealed: Grant = biscuit(&tools("a"))
        .seal()
        .unwrap()
        .to_base64()
        .unwrap()
        .parse()
        .unwrap();
    assert!(sealed.policy().names(Kind::Tools, "a"));
    assert_eq!(sealed.narrow(&[Term::Calls(1)]).unwrap_err(), Error::Sealed);
}

#[test]
fn limits_are_refused_when_a_grant_is_made() {
    let longest = (1..32).fold(tools("*"), |grant, n| {
        grant.narrow(&[Term::Calls(n)]).unwrap()
    });
    assert_eq!(
        longest.narrow(&[Term::Calls(1)]).unwrap_err(),
        Error::TooLarge
    );
    let many: Vec<Term> = (0..100)
        .map(|n| Term::Method(format!("{n:04000}")))
        .collect();
    assert_eq!(Grant::issue(&key(), &many).unwrap_err(), Error::TooLarge);
    assert!(matches!(
        Grant::issue(&key(), &[Term::Tool("[".into())]),
        Err(Error::Term { .. })
    ));
}

fn biscuit(grant: &Grant) -> UnverifiedBiscuit {
    UnverifiedBiscuit::from_base64(grant.expose().strip_prefix("biscuit:").unwrap()).unwrap()
}

#[test]
fn a_sandbox_gets_only_what_every_block_names() {
    let terms = |words: &str| -> Vec<Term> {
        let term = |word: &str| match word.split_at(2) {
            ("r:", folder) => Term::Read(folder.into()),
            ("w:", folder) => Term::Write(folder.into()),
            ("h:", host) => Term::Host(host.into()),
            (_, name) => Term::Variable(name.into()),
        };
        words.split(' ').map(term).collect()
    };
    let wide = Grant::issue(&key(), &terms("w:/a r:/b h:*.x.test v:A v:B")).unwrap();
    let narrow = wide
        .narrow(&terms("r:/a/c w:/b/d w:/ab h:w.x.test:1 h:y.test v:B v:C"))
        .unwrap();
    let reach = narrow
        .narrow(&[Term::Program("sh".into())])
        .unwrap()
        .policy()
        .reach(|folder| Some(folder.into()));
    assert_eq!(
        reach.folders,
        [("/a/c".into(), false), ("/b/d".into(), false)]
    );
    assert_eq!(
        (Vec::from_iter(&reach.variables), reach.programs.len()),
        (vec![&"B".to_owned()], 0)
    );
    let asked = [
        ("w.x.test", Some(1)),
        ("w.x.test", None),
        ("w.x.test", Some(2)),
        ("v.x.test", None),
        ("y.test", None),
    ];
    assert_eq!(
        asked.map(|(host, port)| reach.has_host(host, port)),
        [true, true, false, false, false]
    );
    let bare = wide.narrow(&[Term::Without(Kind::Hosts)]).unwrap();
    assert!(!bare.policy().reach(|_| None).has_host("w.x.test", None));
}
