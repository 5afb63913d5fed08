//! The vectors of drift, standings, periods and sets, with what the specification makes of each.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    excerpts::WITNESS,
    forge::*,
    histories::{History, day, flag, pairs},
};

const TOOLS: &str = "tools/list";
const PROMPTS: &str = "prompts/list";

#[derive(Clone, Default)]
struct Vector {
    name: &'static str,
    /// Each with its extension. The findings and standings are those of the last.
    files: Vec<(&'static str, Vec<u8>)>,
    exit: u8,
    since: Option<u64>,
    until: Option<u64>,
    checkpoint: Option<String>,
    witness: bool,
    drift: Vec<Value>,
    served: Vec<Value>,
}

fn log(name: &'static str, exit: u8, history: History) -> Vector {
    Vector {
        name,
        exit,
        files: vec![("cbor", history.log.entries.concat())],
        ..Vector::default()
    }
}

fn bundle(name: &'static str, exit: u8, bytes: Vec<u8>) -> Vector {
    Vector {
        name,
        exit,
        files: vec![("bundle", bytes)],
        ..Vector::default()
    }
}

impl Vector {
    fn after(mut self, earlier: Self) -> Self {
        self.files.splice(..0, earlier.files);
        self
    }

    fn since(self, number: u64) -> Self {
        Self {
            since: Some(day(number) - 1_000_000),
            ..self
        }
    }

    /// Up to the first second of that day.
    fn until(self, number: u64) -> Self {
        Self {
            until: Some(day(number) + 1_000_000),
            ..self
        }
    }

    /// A finding's class, then its items marked `+`, `-` or `~`, then `approved` if it is.
    fn finds(mut self, finding: &str) -> Self {
        let words = Vec::from_iter(finding.split(' '));
        let marked = |mark| Vec::from_iter(words.iter().filter_map(|word| word.strip_prefix(mark)));
        self.drift.push(json!({
            "class": words[0],
            "approved": words.contains(&"approved"),
            "added": marked("+"),
            "removed": marked("-"),
            "changed": marked("~"),
        }));
        self
    }

    fn serves(mut self, standing: &str, calls: u64) -> Self {
        self.served
            .push(json!({"standing": standing, "calls": calls}));
        self
    }
}

pub(crate) fn files() -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut manifest = Vec::new();
    for vector in [
        first_sight(),
        states(),
        unaccounted(),
        periods(),
        sets(),
        releases(),
        reviewed_tools(),
    ]
    .concat()
    {
        let mut names = Vec::new();
        for (number, (extension, bytes)) in vector.files.iter().enumerate() {
            let number = if vector.files.len() > 1 {
                format!("-{}", number + 1)
            } else {
                String::new()
            };
            names.push(format!("{}{number}.{extension}", vector.name));
            assert!(
                files
                    .insert(names[names.len() - 1].clone(), bytes.clone())
                    .is_none()
            );
        }
        let note = vector
            .checkpoint
            .as_ref()
            .map(|_| format!("{}.note", vector.name));
        files.extend(note.clone().zip(vector.checkpoint.map(String::into_bytes)));
        let case = json!({
            "files": names,
            "signer": Key(1).vkey(),
            "witness": vector.witness.then(|| WITNESS.witness_vkey()),
            "checkpoint": note,
            "since": vector.since,
            "until": vector.until,
            "exit": vector.exit,
            "drift": vector.drift,
            "served": vector.served,
        });
        manifest.push(format!("  {case}"));
    }
    files.insert(
        "manifest.json".to_owned(),
        format!("[\n{}\n]\n", manifest.join(",\n")).into_bytes(),
    );
    files
}

fn started() -> History {
    History::new().start(1)
}

fn with_a() -> History {
    started().tools(&["tool:a"])
}

fn first_sight() -> Vec<Vector> {
    let page_one = |history: History| history.page(TOOLS, 0, &["tool:a"], &[]);
    let two_pages = |history, item| page_one(history).page(TOOLS, 1, &[item], &[flag("last")]);
    let prompts = |history: History| history.page(PROMPTS, 0, &["prompt:p"], &[flag("last")]);
    let lacks = |history: History, methods: &[&str]| {
        history.in_session(
            "surface",
            &[("lacks", array(methods.iter().map(|method| text(method))))],
        )
    };
    let greeted = started()
        .page("initialize", 0, &[], &[flag("last")])
        .start(1);
    vec![
        log(
            "pages",
            0,
            two_pages(started(), "tool:b")
                .start(1)
                .tools(&["tool:a", "tool:b"]),
        ),
        log(
            "page-of-a-later-session",
            3,
            two_pages(page_one(started()).start(1), "tool:b"),
        )
        .finds("surface +tool:b"),
        log(
            "page-that-redefines",
            3,
            two_pages(page_one(started()).start(1), "tool:a=2"),
        )
        .finds("surface ~tool:a"),
        log(
            "page-shown-again",
            3,
            page_one(started()).page(TOOLS, 0, &["tool:a", "tool:b"], &[]),
        )
        .finds("surface +tool:b"),
        log(
            "list-after-an-error",
            3,
            prompts(
                started()
                    .in_session("surface", &[("list", text(PROMPTS))])
                    .start(1),
            ),
        )
        .finds("surface +prompt:p"),
        log("list-of-a-later-session", 0, prompts(with_a().start(1))),
        log("list-after-an-approval", 3, prompts(with_a().approve())).finds("surface +prompt:p"),
        log("list-after-other-code", 3, prompts(with_a().start(2)))
            .finds("code")
            .finds("surface +prompt:p"),
        log(
            "list-that-was-lacking",
            3,
            prompts(lacks(lacks(started(), &[PROMPTS]).start(1), &[])),
        )
        .finds("surface +prompt:p"),
        log(
            "instructions-by-the-other-method",
            3,
            greeted.page("server/discover", 0, &["instructions"], &[flag("last")]),
        )
        .finds("surface +instructions"),
        log(
            "tool-on-another-list",
            3,
            with_a().page(PROMPTS, 0, &["tool:b"], &[flag("last")]),
        )
        .finds("surface +tool:b"),
    ]
}

fn states() -> Vec<Vector> {
    let both = || started().tools(&["tool:a", "tool:b"]).start(1);
    let open_ended =
        |history: History| history.page(TOOLS, 0, &["tool:a"], &[flag("empty_cursor")]);
    let led_on = open_ended(started())
        .page(TOOLS, 1, &["tool:b"], &[flag("last")])
        .start(1);
    let required = |names| format!(r#"tool:a={{"inputSchema":{{"required":{names}}}}}"#);
    let varying = || {
        started()
            .tools(&[r#"tool:a={"n":1,"x":1}"#])
            .vary("tool:a", "/n", r#"{"n":null,"x":1}"#)
    };
    vec![
        log(
            "rollback-past-an-added-tool",
            0,
            with_a()
                .tools(&["tool:a", "tool:b"])
                .approve()
                .tools(&["tool:a"]),
        )
        .finds("surface +tool:b approved"),
        log("tool-changed", 3, with_a().tools(&["tool:a=2"])).finds("surface ~tool:a"),
        log(
            "tool-returns",
            0,
            with_a().tools(&["tool:a=2"]).approve().tools(&["tool:a"]),
        )
        .finds("surface ~tool:a approved"),
        log("tool-removed", 3, both().tools(&["tool:a"])).finds("surface -tool:b"),
        log(
            "tool-on-an-unread-page",
            0,
            both().page(TOOLS, 0, &["tool:a"], &[]),
        ),
        log(
            "tool-of-another-client",
            0,
            both().page(
                TOOLS,
                0,
                &["tool:a"],
                &[flag("last"), ("client", bytes(&[7; 32]))],
            ),
        ),
        log("tool-removed-before-an-empty-cursor", 3, open_ended(both())).finds("surface -tool:b"),
        log("tool-behind-an-empty-cursor", 0, open_ended(led_on)),
        log(
            "set-in-another-order",
            0,
            started()
                .tools(&[&required(r#"["b","a"]"#)])
                .tools(&[&required(r#"["a","b"]"#)]),
        ),
        log(
            "value-that-varies",
            0,
            varying().tools(&[r#"tool:a={"n":[2],"x":1}"#]),
        ),
        log(
            "value-beside-one-that-varies",
            3,
            varying().tools(&[r#"tool:a={"n":2,"x":2}"#]),
        )
        .finds("surface ~tool:a"),
    ]
}

fn unaccounted() -> Vec<Vector> {
    let closed = started().in_session("close", &[("reason", text("done"))]);
    vec![
        log(
            "call-of-no-session",
            3,
            started().call_with(&[("session", uint(9999))]),
        )
        .serves("unknown-code", 1),
        log("call-of-a-closed-session", 3, closed.clone().call()).serves("unknown-code", 1),
        log(
            "call-of-an-unreadable-session",
            3,
            started().start_with(2, ("unsynced", uint(1))).call(),
        )
        .serves("unknown-code", 1),
        log(
            "call-with-an-ill-typed-field",
            3,
            started().call_with(&[("trace", uint(7))]),
        )
        .serves("baseline", 1),
        log("page-of-a-closed-session", 3, closed.tools(&["tool:a"])),
        log(
            "page-that-is-unreadable",
            3,
            started().in_session("surface", &[("items", uint(7))]),
        ),
        log(
            "code-without-a-manifest",
            0,
            History::new().start_with(1, flag("kept")).call(),
        )
        .serves("unknown-code", 1),
    ]
}

/// Code 1 on day 0; 2 on day 2, approved on day 4; 3 on day 6. The days start at entries 3, 6, 9 and 12.
fn week() -> History {
    started()
        .call()
        .on(2)
        .start(2)
        .call()
        .on(4)
        .approve()
        .call()
        .on(6)
        .start(3)
        .call()
        .on(8)
        .call()
}

fn periods() -> Vec<Vector> {
    let approved = |vector: Vector| {
        vector
            .finds("code approved")
            .serves("approved-afterwards", 1)
            .serves("approved-beforehand", 1)
    };
    let postdated = started().on(3650).call().on(0).cosigned().on(1);
    let mut backdated = started().call().cosigned();
    backdated.log.time -= 3_600_000_000;
    let backdated = backdated.call().on(1);
    let late = with_a().on(3650).tools(&["tool:a=2"]).on(1).call().on(2);
    let mut no_context = started().call();
    no_context.log = no_context.log.checkpoint();
    vec![
        log("standings", 3, week())
            .finds("code approved")
            .finds("code")
            .serves("approved-afterwards", 1)
            .serves("approved-afterwards", 1)
            .serves("approved-beforehand", 1)
            .serves("unapproved", 2),
        approved(log("period-of-approved-code", 0, week()).since(2).until(4)),
        log("period-after-a-change", 3, week())
            .since(8)
            .finds("code")
            .serves("unapproved", 1),
        log("period-before-the-log", 3, History::begun_on(2)).until(1),
        log("period-past-the-end", 3, started().call())
            .until(1)
            .serves("baseline", 1),
        log("period-shaped-by-a-postdated-page", 3, late)
            .since(1)
            .until(1)
            .finds("surface ~tool:a")
            .serves("baseline", 1),
        log(
            "period-before-an-unreadable-entry",
            0,
            started().on(2).start_with(2, ("unsynced", uint(1))),
        )
        .until(1),
        approved(
            bundle("range-that-holds-the-period", 0, week().range(0, 9))
                .since(2)
                .until(4),
        ),
        bundle("range-that-stops-early", 2, week().range(0, 9)).since(2),
        bundle("range-that-starts-late", 2, week().range(6, 13)).since(2),
        bundle(
            "range-that-starts-late-for-an-end-alone",
            2,
            week().range(6, 13),
        )
        .until(8),
        Vector {
            checkpoint: Some(week().log.note()),
            ..bundle("range-short-of-a-checkpoint", 2, week().range(0, 9))
        },
        bundle("range-without-context", 3, no_context.range(3, 3)),
        Vector {
            witness: true,
            ..log("time-after-its-cosignature", 3, postdated)
                .since(0)
                .until(0)
        },
        Vector {
            witness: true,
            ..log("time-before-a-cosignature", 3, backdated)
                .since(0)
                .until(1)
                .serves("baseline", 1)
        },
    ]
}

fn sets() -> Vec<Vector> {
    let old = || log("", 0, with_a());
    let new = || with_a().successor();
    let whole = |history: History| history.range(0, history.log.entries.len() - 1);
    let first = || bundle("", 0, whole(with_a()));
    vec![
        log(
            "successor-alone",
            3,
            new().baseline(1, &["tool:a"]).start(1).tools(&["tool:a=2"]),
        )
        .finds("surface ~tool:a"),
        log("successor-as-it-was", 0, new().start(1).tools(&["tool:a"])).after(old()),
        log("successor-without-baselines", 3, new().start(2))
            .after(old())
            .finds("code"),
        log(
            "successor-with-a-false-baseline",
            3,
            new().baseline(1, &["tool:b"]).start(1).tools(&["tool:b"]),
        )
        .after(old())
        .finds("surface +tool:b -tool:a"),
        log("successor-of-a-log-that-went-on", 1, new().start(2)).after(log(
            "",
            0,
            with_a().start(2).approve(),
        )),
        log("successor-with-a-removal", 3, new().start(1).tools(&[]))
            .after(old())
            .finds("surface -tool:a"),
        log(
            "successor-alone-with-a-removal",
            3,
            new()
                .baseline(1, &["tool:a"])
                .shown(&["tool:a"])
                .start(1)
                .tools(&[]),
        )
        .finds("surface -tool:a"),
        log("successor-without-the-start-of-the-period", 3, new()).since(0),
        log("successor-with-the-start-of-the-period", 0, new())
            .since(0)
            .after(old()),
        bundle("bundles-of-one-history", 0, whole(with_a().start(1))).after(first()),
        bundle(
            "bundles-of-two-histories",
            1,
            whole(started().tools(&["tool:b"]).start(1)),
        )
        .after(first()),
    ]
}

fn releases() -> Vec<Vector> {
    let first = || started().call();
    let approved = || first().release("approved", 2, &[]);
    let derived = |history: History| history.release("derived", 3, &[("from", bytes(&[2; 32]))]);
    let as_other = |history: History, code| history.start_as("other", code, flag("asserted"));
    let passed_over = || {
        let blocked = first().start(2).start(3);
        blocked
            .release("passed-over", 2, &[])
            .approve_with("narrow-approval", &[])
    };
    let codes = [("codes", array([bytes(&[2; 32])]))];
    let rejected_later = started()
        .on(1)
        .call()
        .on(2)
        .on(3)
        .release("rejected", 1, &[])
        .on(4);
    let last = rejected_later.log.entries.len() - 2;
    vec![
        log(
            "release-that-waits",
            0,
            first().release("staged", 2, &[]).call(),
        )
        .serves("baseline", 2),
        log(
            "release-that-was-only-staged",
            3,
            first().release("staged", 2, &[]).approve().start(2).call(),
        )
        .finds("code")
        .serves("approved-afterwards", 1)
        .serves("unapproved", 1),
        log("release-approved", 0, approved().start(2).call())
            .finds("code approved")
            .serves("baseline", 1)
            .serves("approved-beforehand", 1),
        log("release-derived", 0, derived(approved()).start(3).call())
            .finds("code approved")
            .serves("baseline", 1)
            .serves("approved-beforehand", 1),
        log(
            "release-derived-from-nothing-approved",
            3,
            derived(first()).start(3).call(),
        )
        .finds("code")
        .serves("baseline", 1)
        .serves("unapproved", 1),
        log(
            "release-derived-from-a-rejected-one",
            3,
            derived(approved())
                .start(3)
                .call()
                .release("rejected", 2, &[]),
        )
        .finds("code")
        .serves("baseline", 1)
        .serves("rejected", 1),
        log(
            "release-rejected-that-never-served",
            0,
            first().start(2).release("rejected", 2, &[]),
        )
        .serves("baseline", 1),
        log(
            "release-rejected-before-an-approval",
            3,
            started()
                .release("rejected", 2, &[])
                .start(2)
                .call()
                .approve_with("approval", &codes),
        )
        .finds("code")
        .serves("rejected", 1),
        log(
            "release-rejected-and-then-approved",
            0,
            started()
                .release("rejected", 2, &[])
                .release("approved", 2, &[])
                .start(2)
                .call(),
        )
        .finds("code approved")
        .serves("approved-beforehand", 1),
        log(
            "release-rejected-under-another-name",
            3,
            as_other(started().release("rejected", 2, &[]), 2).call(),
        )
        .finds("code")
        .serves("rejected", 1),
        log(
            "release-approved-under-another-name",
            0,
            as_other(as_other(started(), 1).approve_with("approval", &codes), 2).call(),
        )
        .finds("code approved")
        .serves("approved-beforehand", 1),
        log("release-passed-over", 0, passed_over().call())
            .finds("code approved")
            .serves("approved-afterwards", 1)
            .serves("approved-beforehand", 1),
        log(
            "release-passed-over-that-returns",
            3,
            passed_over().start(2).call(),
        )
        .finds("code")
        .finds("code approved")
        .serves("approved-afterwards", 1)
        .serves("unapproved", 1),
        log(
            "release-with-an-unknown-step",
            3,
            first().release("recalled", 1, &[]),
        )
        .serves("baseline", 1),
        bundle(
            "release-rejected-after-the-period",
            3,
            rejected_later.range(0, last),
        )
        .since(1)
        .until(1)
        .finds("code")
        .serves("rejected", 1),
        log(
            "release-rejected-in-a-predecessor",
            3,
            started()
                .release("rejected", 2, &[])
                .on(1)
                .successor()
                .start_as("other", 2, flag("asserted"))
                .call(),
        )
        .after(log("", 0, started().release("rejected", 2, &[]).on(1)))
        .finds("code")
        .serves("rejected", 1),
    ]
}

fn reviewed_tools() -> Vec<Vector> {
    let listed = |items| with_a().release("approved", 2, &[("items", pairs(items))]);
    let unlisted = || {
        with_a()
            .release("approved", 2, &[flag("unlisted")])
            .start(2)
    };
    vec![
        log(
            "release-with-its-tools",
            0,
            listed(&["tool:b"]).start(2).tools(&["tool:b"]),
        )
        .finds("code approved")
        .finds("surface +tool:b -tool:a approved"),
        log(
            "release-with-a-tool-that-was-not-listed",
            3,
            listed(&["tool:a", "tool:b"])
                .start(2)
                .tools(&["tool:a", "tool:b=[]"]),
        )
        .finds("code approved")
        .finds("surface +tool:b"),
        log(
            "release-whose-tool-other-code-shows",
            3,
            listed(&["tool:a", "tool:b"])
                .start(1)
                .tools(&["tool:a", "tool:b"]),
        )
        .finds("surface +tool:b"),
        log(
            "release-approved-after-it-showed-its-tools",
            0,
            with_a().start(2).tools(&["tool:b"]).release(
                "approved",
                2,
                &[("items", pairs(&["tool:b"]))],
            ),
        )
        .finds("code approved")
        .finds("surface +tool:b -tool:a approved"),
        log(
            "release-signed-with-no-approvers",
            3,
            with_a().release("signed", 2, &[]).start(2),
        )
        .finds("code"),
        log(
            "release-with-its-first-listing",
            0,
            unlisted().tools(&["tool:a", "tool:b"]),
        )
        .finds("code approved")
        .finds("surface +tool:b approved"),
        log(
            "release-with-a-second-listing",
            3,
            unlisted()
                .tools(&["tool:a"])
                .start(2)
                .tools(&["tool:a", "tool:b"]),
        )
        .finds("code approved")
        .finds("surface +tool:b"),
    ]
}
