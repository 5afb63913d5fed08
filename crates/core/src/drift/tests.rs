//! One test for each rule of "Drift" in `spec/entries.md`.

mod decisions;
mod repeats;

use std::sync::Arc;

use super::{Drift, Finding};
use crate::{
    Hash, Manifest, Part, PartKind,
    body::{Act, Approval, Baseline, Call, Definition, Observation, Session, Update, Variance},
    cbor,
    entry::{Entry, Place},
    flaw::Flaw,
    record::{Page, Record},
};

const TOOLS: &str = "tools/list";
const PROMPTS: &str = "prompts/list";
const NONE: [&str; 0] = [];

/// A page's place in its listing.
#[derive(Clone, Copy)]
enum At {
    Page(u64),
    Last(u64),
    EmptyCursor(u64),
    Unplaced,
}

#[derive(Default)]
struct Log {
    drift: Drift,
    next: u64,
    /// The session that began last, and its client.
    session: u64,
    client: u8,
    /// The pages so far, if it is to use them again as a reader does.
    pages: Option<Vec<Arc<Page>>>,
}

impl Log {
    fn add(&mut self, record: &Record<'_>) -> Result<(), Flaw> {
        self.next += 1;
        self.drift.observe(
            Place {
                seq: self.next - 1,
                time: 0,
            },
            record,
        )
    }

    fn start(&mut self, code: u8) -> &mut Self {
        self.start_with(Hash([code; 32]))
    }

    fn start_with(&mut self, server: Hash) -> &mut Self {
        self.session = self.next;
        let session = Session {
            name: "s".into(),
            server,
            ..Session::default()
        };
        self.add(&Record::Session(Arc::new(session))).unwrap();
        self
    }

    /// Each item is its name, and after any `=` the text of its definition.
    fn show(&mut self, list: &str, at: At, items: &[&str]) -> &mut Self {
        let mut page = Page {
            has_empty_cursor: matches!(at, At::EmptyCursor(_)),
            list: Some(list.into()),
            client: Some(Hash([self.client; 32])),
            last: matches!(at, At::Last(_)),
            ..Page::default()
        };
        if let At::Page(number) | At::Last(number) | At::EmptyCursor(number) = at {
            page.number = Some(number);
        }
        for item in items {
            let (name, text) = item.split_once('=').unwrap_or((item, "{}"));
            if !self.drift.defines(&digest(text)) {
                self.add(&Record::Definition(text)).unwrap();
            }
            page.items.push((name.into(), digest(text)));
        }
        self.page(page)
    }

    fn page(&mut self, page: Page) -> &mut Self {
        let mut page = Arc::new(page);
        if let Some(pages) = &mut self.pages {
            match pages.iter().find(|own| **own == page) {
                Some(known) => page = Arc::clone(known),
                None => pages.push(Arc::clone(&page)),
            }
        }
        self.add(&Record::Surface(self.session, page)).unwrap();
        self
    }

    fn tools(&mut self, items: &[&str]) -> &mut Self {
        self.show(TOOLS, At::Last(0), items)
    }

    fn lacks(&mut self, methods: &[&str]) -> &mut Self {
        let lacks = Some(methods.iter().map(ToString::to_string).collect());
        self.page(Page {
            lacks,
            ..Page::default()
        })
    }

    fn call(&mut self, session: u64, server: Hash) -> Result<(), Flaw> {
        let call = Call {
            session,
            server,
            ..Call::default()
        };
        let fields = (
            self.next,
            Hash::default(),
            0,
            "call",
            call,
            ciborium::Value::Bytes(vec![0; 64]),
        );
        self.add(&Record::read(
            &Entry::parse(&cbor::encode(&fields).unwrap()).unwrap(),
        ))
    }

    fn approve(&mut self) -> &mut Self {
        let approval = Approval {
            name: "s".into(),
            through: self.next,
            by: String::new(),
            reason: None,
        };
        self.add(&Record::Approval(approval.of_codes(Vec::new())))
            .unwrap();
        self
    }

    fn vary(&mut self, item: &str, text: &str, pointer: &str) -> &mut Self {
        let pointers = vec![pointer.to_owned()];
        let templates = Vec::from_iter(Variance::template(text, &pointers));
        let variance = Variance {
            name: "s".into(),
            item: item.into(),
            pointers,
            templates,
            ..Variance::default()
        };
        self.add(&Record::Variance(Box::new(variance))).unwrap();
        self
    }

    fn attempt(&mut self, act: Act, target: &str) -> &mut Self {
        let attempt = Observation {
            session: self.session,
            secret: target == "key",
            ..Observation::of(act, target)
        };
        self.add(&Record::Observation(Box::new(attempt))).unwrap();
        self
    }

    fn successor(&self) -> Self {
        Self {
            drift: self.drift.for_successor(),
            ..Self::default()
        }
    }

    fn has_changed(&self, item: &str) -> bool {
        self.drift.standing(self.session).unwrap().has_changed(item)
    }

    /// The findings that await approval.
    fn pending(&self) -> Vec<String> {
        self.drift
            .findings()
            .iter()
            .filter(|finding| !finding.approved)
            .map(describe)
            .collect()
    }
}

fn digest(text: &str) -> Hash {
    Definition::digest_of_json(text.as_bytes())
}

fn describe(finding: &Finding) -> String {
    let marked = [
        ("+", &finding.added),
        ("-", &finding.removed),
        ("~", &finding.changed),
    ];
    let items = marked
        .iter()
        .flat_map(|(mark, items)| items.iter().map(move |item| format!(" {mark}{item}")));
    format!("{:?}{}", finding.class, String::from_iter(items))
}

fn with_tools(items: &[&str]) -> Log {
    let mut log = Log::default();
    log.start(1).tools(items);
    log
}

#[test]
fn the_first_digest_is_baseline_and_each_other_is_found_once() {
    let mut log = Log::default();
    log.start(1).start(2).start(1).start(2);
    assert_eq!(log.pending(), ["Code"]);
    log.approve().call(0, Hash([3; 32])).unwrap();
    assert_eq!(log.pending(), ["Code"]);
    assert_eq!(log.call(99, Hash([1; 32])), Err(Flaw::NoSession));
}

#[test]
fn only_the_first_calls_redirect_is_baseline() {
    let part = |name: &str| Part {
        name: name.into(),
        version: String::new(),
        digest: Hash::default(),
        kind: PartKind::Endpoint,
    };
    let [first, redirected] = ["a", "b"].map(|name| Manifest {
        parts: vec![part(name)],
        ..Manifest::default()
    });
    for (calls, left_out, findings) in [(1, 0, 0), (2, 0, 1), (0, 1, 0), (0, 2, 1)] {
        let mut log = Log::default();
        log.add(&Record::Manifest(
            redirected.digest(),
            redirected.clone(),
            Vec::new(),
        ))
        .unwrap();
        log.start_with(first.digest());
        for _ in 0..calls {
            log.call(1, first.digest()).unwrap();
        }
        log.next += left_out;
        log.add(&Record::Update(Update {
            session: 1,
            server: redirected.digest(),
            partial: Vec::new(),
        }))
        .unwrap();
        assert_eq!(
            log.tools(&["tool:a"]).pending().len(),
            findings * 2,
            "{calls} {left_out}"
        );
    }
}

#[test]
fn all_pages_of_the_first_session_are_baseline() {
    let mut log = Log::default();
    log.start(1).show(TOOLS, At::Unplaced, &["tool:c"]).show(
        TOOLS,
        At::Page(0),
        &["tool:a", "tool:a=1"],
    );
    log.show(TOOLS, At::Page(0), &["tool:a"])
        .show(TOOLS, At::Page(1), &["tool:b"])
        .show(TOOLS, At::Last(2), &["tool:c"]);
    assert_eq!(log.pending(), NONE);
}

#[test]
fn a_page_that_the_first_session_did_not_see_is_a_change() {
    for first in [At::Page(0), At::EmptyCursor(0), At::Unplaced] {
        let mut log = Log::default();
        log.start(1).show(TOOLS, first, &["tool:a"]);
        log.start(1).show(TOOLS, At::Page(0), &["tool:a"]).show(
            TOOLS,
            At::Last(1),
            &["tool:shell"],
        );
        assert_eq!(log.pending(), ["Surface +tool:shell"]);
    }
}

#[test]
fn first_sight_ends_within_the_first_session_too() {
    assert_eq!(
        with_tools(&["tool:a"])
            .tools(&["tool:a", "tool:b"])
            .pending(),
        ["Surface +tool:b"]
    );
    let mut log = Log::default();
    log.start(1).show(TOOLS, At::Page(0), &["tool:a"]).show(
        TOOLS,
        At::Page(0),
        &["tool:a", "tool:b"],
    );
    assert_eq!(log.pending(), ["Surface +tool:b"]);
}

#[test]
fn an_approval_or_other_code_ends_first_sight_of_every_list() {
    let prompts = |log: &mut Log| log.show(PROMPTS, At::Last(0), &["prompt:p"]).pending();
    assert_eq!(prompts(with_tools(&[]).start(1)), NONE);
    assert_eq!(prompts(with_tools(&[]).approve()), ["Surface +prompt:p"]);
    assert_eq!(
        prompts(with_tools(&[]).start(2).start(1)),
        ["Code", "Surface +prompt:p"]
    );
}

#[test]
fn a_list_that_the_server_lacked_is_all_new() {
    let mut log = Log::default();
    log.start(1)
        .lacks(&[PROMPTS, TOOLS])
        .start(1)
        .lacks(&[TOOLS]);
    log.tools(&["tool:a"])
        .show(PROMPTS, At::Last(0), &["prompt:p"]);
    assert_eq!(log.pending(), ["Surface +prompt:p"]);
}

#[test]
fn an_item_has_one_history_whichever_method_brings_it() {
    let mut log = with_tools(&["tool:a"]);
    log.show("initialize", At::Last(0), &[]);
    log.start(1)
        .show("server/discover", At::Last(0), &["instructions"]);
    log.show(PROMPTS, At::Last(0), &["tool:b"]).show(
        "later/list",
        At::Last(0),
        &["tool:c", "skill:s"],
    );
    assert_eq!(log.pending(), ["Surface +instructions +tool:b +tool:c"]);
}

#[test]
fn a_second_page_that_redefines_a_tool_holds_until_a_listing_ends_without_it() {
    let mut log = with_tools(&["tool:a"]);
    log.start(1)
        .show(TOOLS, At::Page(0), &["tool:a"])
        .show(TOOLS, At::Last(1), &["tool:a=2"]);
    assert_eq!(log.pending(), ["Surface ~tool:a"]);
    assert!(
        log.show(TOOLS, At::Page(0), &["tool:a"])
            .has_changed("tool:a")
    );
    assert!(!log.show(TOOLS, At::Last(1), &[]).has_changed("tool:a"));
}

#[test]
fn only_a_listing_that_ends_shows_a_removal_and_only_to_the_same_client() {
    let mut log = with_tools(&["tool:a", "tool:b"]);
    assert_eq!(
        log.start(1).show(TOOLS, At::Page(0), &["tool:a"]).pending(),
        NONE
    );
    log.client = 1;
    assert_eq!(log.start(1).tools(&["tool:a"]).pending(), NONE);
    log.client = 0;
    assert_eq!(
        log.start(1)
            .show(TOOLS, At::EmptyCursor(0), &["tool:a"])
            .pending(),
        ["Surface -tool:b"]
    );
}

#[test]
fn an_empty_cursor_that_once_led_on_ends_no_listing() {
    let mut log = Log::default();
    log.start(1)
        .show(TOOLS, At::EmptyCursor(0), &["tool:a"])
        .show(TOOLS, At::Last(1), &["tool:b"]);
    assert_eq!(
        log.start(1)
            .show(TOOLS, At::EmptyCursor(0), &["tool:a"])
            .pending(),
        NONE
    );
}

#[test]
fn a_state_that_was_seen_before_raises_nothing_new() {
    let mut log = with_tools(&["tool:a=1"]);
    log.tools(&["tool:a=2"])
        .approve()
        .tools(&["tool:a=1"])
        .tools(&["tool:a=2"]);
    assert_eq!(log.pending(), NONE);
    // A return is told along with news.
    assert_eq!(
        log.tools(&["tool:a=1", "tool:b"]).pending(),
        ["Surface +tool:b ~tool:a"]
    );
}

#[test]
fn an_approval_between_two_pages_accepts_only_the_first() {
    let mut log = with_tools(&[]);
    log.show(TOOLS, At::Page(0), &["tool:a"])
        .approve()
        .show(TOOLS, At::Last(1), &["tool:b"]);
    assert_eq!(
        (log.pending(), log.has_changed("tool:a")),
        (vec!["Surface +tool:b".to_owned()], false)
    );
}

#[test]
fn another_order_of_a_set_is_the_same_definition() {
    let mut log = with_tools(&[r#"tool:a={"inputSchema":{"required":["b","a","c"]}}"#]);
    assert_eq!(
        log.tools(&[r#"tool:a={"inputSchema":{"required":["c","b","a"]}}"#])
            .pending(),
        NONE
    );
    let mut successor = log.successor();
    assert_eq!(
        successor
            .start(1)
            .tools(&[r#"tool:a={"inputSchema":{"required":["a","c","b"]}}"#])
            .pending(),
        NONE
    );
}

#[test]
fn a_variance_accepts_its_pointer_alone_and_outlasts_later_approvals_and_the_log() {
    let mut log = with_tools(&[r#"tool:a={"n":1,"x":1}"#, r#"tool:b={"n":1,"x":1}"#]);
    log.vary("tool:a", r#"{"n":1,"x":1}"#, "/n");
    assert_eq!(
        log.tools(&[r#"tool:a={"n":2,"x":1}"#, r#"tool:b={"n":2,"x":1}"#])
            .pending(),
        ["Surface ~tool:b"]
    );
    assert_eq!(
        log.approve().tools(&[r#"tool:a={"n":3,"x":2}"#]).pending(),
        ["Surface -tool:b ~tool:a"]
    );
    assert_eq!(
        log.approve().tools(&[r#"tool:a={"n":4,"x":2}"#]).pending(),
        NONE
    );
    assert_eq!(
        log.successor()
            .start(1)
            .tools(&[r#"tool:a={"n":5,"x":2}"#])
            .pending(),
        NONE
    );
}

#[test]
fn a_successor_keeps_what_was_accepted_and_finds_the_rest_again() {
    let mut log = with_tools(&["tool:a"]);
    log.start(2)
        .tools(&["tool:a", "tool:b"])
        .approve()
        .start(3)
        .tools(&["tool:a=2", "tool:b"]);
    let mut successor = log.successor();
    assert_eq!(
        successor
            .start(1)
            .start(2)
            .tools(&["tool:a", "tool:b"])
            .pending(),
        NONE
    );
    successor
        .start(3)
        .tools(&["tool:a=2", "tool:b"])
        .show(PROMPTS, At::Last(0), &["prompt:p"]);
    assert_eq!(successor.pending(), ["Code", "Surface +prompt:p ~tool:a"]);
}

#[test]
fn a_baseline_entry_counts_only_before_the_first_session_and_without_the_predecessor() {
    let claim = Record::Baseline(Box::new(
        Baseline {
            name: "s".into(),
            server: Hash([2; 32]),
            ..Baseline::default()
        }
        .into(),
    ));
    let mut alone = Log::default();
    alone.add(&claim).unwrap();
    assert_eq!(alone.start(2).pending(), NONE);
    assert_eq!(alone.add(&claim), Err(Flaw::LateBaseline));
    let mut checked = with_tools(&[]).successor();
    checked.add(&claim).unwrap();
    assert_eq!(checked.start(2).pending(), ["Code"]);
}

#[test]
fn behaviour_is_baseline_until_the_first_call_unless_it_is_a_secret() {
    let mut log = Log::default();
    log.start(1)
        .attempt(Act::Read, "a")
        .attempt(Act::Called, "")
        .attempt(Act::Read, "b")
        .attempt(Act::Read, "key");
    log.start(1)
        .attempt(Act::Read, "a")
        .attempt(Act::Read, "c")
        .attempt(Act::Start, "sh");
    assert_eq!(
        log.pending(),
        ["Behaviour +secret:key", "Behaviour +read:c +program:sh"]
    );
    assert_eq!(
        log.approve().attempt(Act::Read, "d").pending(),
        ["Behaviour +read:d"]
    );
}

#[test]
fn an_empty_cursor_that_only_repeats_the_page_still_ends_a_listing() {
    let mut log = Log::default();
    log.start(1)
        .show(TOOLS, At::EmptyCursor(0), &["tool:a", "tool:b"]);
    log.show(TOOLS, At::EmptyCursor(1), &["tool:a=2", "tool:b"]);
    log.start(1).show(TOOLS, At::EmptyCursor(0), &["tool:a=2"]);
    assert_eq!(log.pending(), ["Surface -tool:b"]);
}

#[test]
fn an_empty_cursor_clears_no_redefinition() {
    let mut log = with_tools(&["tool:a"]);
    log.start(1)
        .show(TOOLS, At::EmptyCursor(0), &["tool:a"])
        .show(TOOLS, At::Last(1), &["tool:a=2"]);
    assert!(
        log.show(TOOLS, At::EmptyCursor(0), &["tool:a"])
            .has_changed("tool:a")
    );
}

#[test]
fn a_session_that_overtakes_the_first_raises_only_what_the_first_is_not_shown() {
    let mut log = Log::default();
    let first = log.start(1).show(TOOLS, At::Page(0), &["tool:a"]).session;
    log.start(1).show(TOOLS, At::Page(0), &["tool:a"]).show(
        TOOLS,
        At::Last(1),
        &["tool:b", "tool:c=2"],
    );
    log.session = first;
    log.show(TOOLS, At::Last(1), &["tool:b", "tool:c"]);
    assert_eq!(log.pending(), ["Surface +tool:c"]);
    assert!(!log.has_changed("tool:b"));
}

#[test]
fn a_rollback_past_an_added_tool_is_no_change_and_accepts_no_call_of_it() {
    let mut log = with_tools(&["tool:a"]);
    log.start(1)
        .tools(&["tool:a", "tool:b"])
        .start(1)
        .tools(&["tool:a"]);
    assert_eq!(log.pending(), ["Surface +tool:b"]);
    assert!(log.has_changed("tool:b"));
    log.approve()
        .tools(&["tool:a", "tool:c"])
        .approve()
        .tools(&["tool:a"]);
    assert_eq!(log.pending(), NONE);
}

#[test]
fn a_variance_holds_for_a_text_that_was_entered_before_it() {
    let mut log = with_tools(&[r#"tool:a={"n":1}"#, r#"tool:b={"n":2}"#]);
    log.vary("tool:a", r#"{"n":1}"#, "/n");
    assert_eq!(
        log.tools(&[r#"tool:a={"n":2}"#, r#"tool:b={"n":2}"#])
            .pending(),
        NONE
    );
}

#[test]
fn a_successor_finds_each_removal_that_was_not_approved() {
    let mut log = with_tools(&["tool:a", "tool:b", "tool:c", "tool:d"]);
    log.tools(&["tool:a", "tool:b", "tool:c"])
        .approve()
        .tools(&["tool:a", "tool:b", "tool:e"]);
    let mut successor = log.successor();
    successor.client = 1;
    assert_eq!(successor.start(1).tools(&[]).pending(), NONE);
    successor.client = 0;
    assert_eq!(
        successor.start(1).tools(&["tool:a"]).pending(),
        ["Surface -tool:b -tool:c"]
    );
}

#[test]
fn a_page_that_ended_in_an_empty_cursor_gets_no_first_sight_of_later_ones_by_another() {
    let mut log = Log::default();
    log.start(1).show(TOOLS, At::EmptyCursor(0), &["tool:a"]);
    log.show(TOOLS, At::Page(0), &["tool:a"])
        .show(TOOLS, At::Last(1), &["tool:shell"]);
    assert_eq!(log.pending(), ["Surface +tool:shell"]);
}

#[test]
fn a_page_after_a_bundles_range_takes_no_finding_back() {
    let mut log = Log::default();
    let first = log.start(1).show(TOOLS, At::Unplaced, &[]).session;
    log.start(1).tools(&["tool:shell"]);
    log.drift.scope.seqs = Some((0, log.next - 1));
    log.session = first;
    assert_eq!(
        log.tools(&["tool:shell"]).pending(),
        ["Surface +tool:shell"]
    );
}

#[test]
fn a_rollback_is_no_change_in_a_successor_either() {
    let mut log = with_tools(&["tool:a"]);
    log.tools(&["tool:a", "tool:b"]).approve();
    let mut successor = log.successor().successor();
    successor
        .start(1)
        .tools(&["tool:a", "tool:b"])
        .tools(&["tool:a"]);
    assert_eq!(successor.pending(), NONE);
}
