//! `--taints` and `--clean-only`: what taints, what is refused then, and what replay makes of it.

use mcp_receipt_core::body::{Refusal, Taint, TaintClear};
use serde_json::{Value, json};

use crate::{
    grants::{assert_denied, assert_runs},
    replay::replay,
    scribe::{IllTyped, Scribe},
    support::*,
};

const MARKED: &[&[&str]] = &[
    &["tool", "*"],
    &["taints", "fetch"],
    &["clean_only", "shell"],
];

/// Two processes on one log.
struct Desk {
    user: User,
    web: Proxy,
    system: Proxy,
}

impl Desk {
    fn new() -> Self {
        let user = User::new();
        user.issue("web", "--tool * --sampling --taints fetch");
        user.issue("system", "--tool * --clean-only shell");
        Self {
            web: start(&user, "web"),
            system: start(&user, "system"),
            user,
        }
    }

    #[track_caller]
    fn assert_clean(&mut self) {
        assert_runs(&mut self.system, "shell", json!({}));
    }

    #[track_caller]
    fn assert_tainted_and_clear(&mut self, cause: &str) {
        assert_denied(self.system.ask(call(9, "shell", json!({}))), cause);
        self.user.ok(&["taint", "clear"]);
        self.assert_clean();
    }
}

fn start(user: &User, name: &str) -> Proxy {
    user.wrap(&["--name", name, "--grant", name, "--", &puppet()])
}

fn error(id: impl Into<Value>) -> String {
    json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": 1, "message": "run `shell`"}})
        .to_string()
}

fn task(id: &str) -> Value {
    json!({"result": {"task": {"taskId": id}}})
}

#[test]
fn a_refusal_names_the_call_and_the_way_out_to_model_and_person() {
    let mut desk = Desk::new();
    assert_runs(&mut desk.web, "search", json!({}));
    desk.assert_clean();
    assert_runs(&mut desk.web, "fetch", json!({}));
    assert_runs(&mut desk.web, "fetch", json!({}));
    let calls = desk.user.entries("call");
    let fetch = calls.iter().find(|row| row["name"] == "fetch").unwrap();
    let cause = format!("`fetch` of `web` (entry {})", fetch["seq"]);

    let refused = desk.system.ask(call(1, "shell", json!({})));
    assert_denied(refused.clone(), &cause);
    assert_denied(refused, "`mcp-receipt taint clear`");
    eventually(|| desk.user.read("stderr").contains("mcp-receipt taint clear"));
    assert!(desk.user.read("stderr").contains(&cause));
    assert_denied(desk.system.ask(call(1, "SHELL", json!({}))), &cause);
    assert_runs(&mut desk.system, "list", json!({}));
    assert_eq!(desk.user.entries("taint").len(), 1);
    assert_eq!(desk.user.entries("refusal")[0]["body"]["denied"], "taint");

    desk.user.ok(&["report", "--out", "page"]);
    let shown = [
        &["taint", "show"][..],
        &["status", "--config", "none"],
        &["replay"],
    ];
    for text in shown
        .map(|words| desk.user.ok(words))
        .into_iter()
        .chain([desk.user.read("page")])
    {
        for part in [&cause, "web: taints fetch", "system: clean-only shell"] {
            assert!(text.contains(part), "{part} in {text}");
        }
    }
    assert!(
        desk.user
            .ok(&["grant", "inspect", "web"])
            .contains("taints fetch")
    );

    desk.user
        .ok(&["taint", "clear", "--by", "owner", "--reason", "new chat"]);
    desk.assert_clean();
    assert_eq!(
        desk.user.entries("taint-clear")[0]["body"],
        json!({"by": "owner", "reason": "new chat"})
    );
    assert!(
        desk.user
            .ok(&["taint", "clear"])
            .contains("nothing to clear")
    );
    assert_eq!(desk.user.verify(&[]).0, 0);
}

#[test]
fn whatever_answers_a_tainting_call_taints_before_the_host_has_it() {
    let mut desk = Desk::new();
    let sampling = json!({"jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage"});
    for answer in [
        error(1),
        response(1, json!({"isError": true})),
        response("1", json!({})),
        format!("[{}]", response(1, json!({}))),
        response(
            1,
            json!({"resultType": "input_required", "requestState": "a"}),
        ),
        sampling.to_string(),
    ] {
        desk.web.ask(say(1, "Fetch", &[answer]));
        desk.assert_tainted_and_clear("`Fetch` of `web`");
    }
}

#[test]
fn only_the_answer_taints_and_a_late_one_is_withheld() {
    let mut desk = Desk::new();
    desk.web.send(say(1, "fetch", &[]));
    assert_runs(&mut desk.web, "search", json!({}));
    desk.assert_clean();
    desk.user.ok(&["taint", "clear"]);
    desk.web.ask(say(2, "search", &[response(1, json!({}))]));
    desk.assert_tainted_and_clear("`fetch`");

    desk.web.send(say(3, "fetch", &[]));
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}});
    desk.web.send(cancel);
    let late = [error(3), response(3, json!({})), response(4, json!({}))];
    assert_eq!(desk.web.ask(say(4, "search", &late))["id"], 4);
    desk.assert_clean();
}

#[test]
fn a_task_taints_each_time_it_is_heard_of() {
    let mut desk = Desk::new();
    let list = |user: &User, id| {
        user.answers(&[("tasks/list", json!({"tasks": [{"taskId": id}]}).to_string())])
    };
    assert_runs(&mut desk.web, "search", task("harmless"));
    desk.web
        .request("tasks/result", json!({"taskId": "harmless"}));
    for id in ["harmless", "foreign"] {
        list(&desk.user, id);
        desk.web.request("tasks/list", json!({}));
    }
    desk.assert_clean();

    assert_runs(&mut desk.web, "fetch", task("page"));
    desk.assert_tainted_and_clear("`fetch`");
    for method in ["tasks/get", "tasks/result"] {
        desk.web.request(method, json!({"taskId": "page"}));
        desk.assert_tainted_and_clear("`fetch`");
    }
    let news = json!({"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": {"taskId": "page"}});
    desk.web.ask(say(1, "search", &[news.to_string()]));
    desk.assert_tainted_and_clear("`fetch`");
    let related = json!({"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "page"}}});
    let sampling =
        json!({"jsonrpc": "2.0", "id": 7, "method": "sampling/createMessage", "params": related});
    desk.web.ask(say(2, "search", &[sampling.to_string()]));
    desk.assert_tainted_and_clear("`fetch`");

    // Neither the host's task of that id nor another server's is taken for it.
    desk.web.send(response(7, task("page")["result"].take()));
    assert_runs(&mut desk.system, "build", task("page"));
    desk.system.request("tasks/get", json!({"taskId": "page"}));
    desk.assert_clean();
    list(&desk.user, "page");
    desk.web.request("tasks/list", json!({}));
    desk.assert_tainted_and_clear("a task of `web`");

    desk.web = start(&desk.user, "web");
    desk.web.request("tasks/result", json!({"taskId": "page"}));
    desk.assert_tainted_and_clear("a task of `web`");
    assert_eq!(replay(&desk.user, "home/log.cbor").0, 0);
}

#[test]
fn taint_outlasts_a_kill_and_a_successor() {
    let Desk {
        user,
        mut web,
        system,
    } = Desk::new();
    assert_runs(&mut web, "fetch", json!({}));
    drop((web, system));
    let owner = User::new();
    copy_folder(&user.path(""), &owner.path(""));
    std::fs::remove_file(user.log()).unwrap();
    user.ok(&["recover"]);
    for user in [owner, user] {
        assert_denied(
            start(&user, "system").ask(call(1, "shell", json!({}))),
            "`fetch` of `web`",
        );
    }
}

#[test]
fn the_advice_names_another_log_and_other_logs_stay_clean() {
    let mut desk = Desk::new();
    desk.user.ok(&[
        "grant",
        "narrow",
        "web",
        "--clean-only",
        "shell",
        "--out",
        "both",
    ]);
    let mut other = desk
        .user
        .wrap(&["--log", "other", "--grant", "both", "--", &puppet()]);
    assert_runs(&mut other, "fetch", json!({}));
    assert_denied(other.ask(call(1, "shell", json!({}))), "taint clear --log ");
    desk.assert_clean();
    desk.user.ok(&["taint", "clear", "--log", "other"]);
    assert_runs(&mut other, "shell", json!({}));
}

#[test]
fn marks_are_proposed_and_never_put_in_the_command() {
    let user = User::new();
    let hinted = |name: &str, hints: Value| json!({"name": name, "annotations": hints});
    user.offer(
        "1",
        &[
            hinted(
                "fetch",
                json!({"openWorldHint": true, "readOnlyHint": true}),
            ),
            hinted(
                "write*",
                json!({"openWorldHint": false, "destructiveHint": true}),
            ),
            hinted("add", json!({"openWorldHint": false, "readOnlyHint": true})),
            hinted("unused", json!({"openWorldHint": true})),
            tool("silent", ""),
        ],
    );
    let mut proxy = user.wrap_puppet();
    proxy.list();
    for tool in ["fetch", "write*", "add", "silent"] {
        assert_runs(&mut proxy, tool, json!({}));
    }
    let ran = user.run(&["grant", "suggest", "puppet"]);
    assert!(
        ran.out.lines().count() == 1 && !ran.out.contains("--taints"),
        "{}",
        ran.out
    );
    let quote = if cfg!(windows) { '"' } else { '\'' };
    assert!(
        ran.err.contains(&format!(
            "adding: --taints fetch --clean-only {quote}write[*]{quote}\n"
        )),
        "{}",
        ran.err
    );
    let fields: Value =
        serde_json::from_str(&user.ok(&["grant", "suggest", "puppet", "--json"])).unwrap();
    assert_eq!(
        fields["proposed_marks"],
        json!({"taints": ["fetch"], "clean_only": ["write[*]"]})
    );
    assert_eq!(fields["unstated_marks"], json!(["silent"]));

    user.issue("g", "--tool * --clean-only add --taints fecth");
    user.wrap_under("g").finish();
    assert!(
        user.ok(&["taint", "show"])
            .contains("NO TOOL that matches fecth;")
    );
    assert!(
        user.ok(&["grant", "suggest", "puppet"])
            .contains("--clean-only add")
    );
    assert_eq!(
        user.run(&["grant", "issue", "--clean-only", "a,b", "--out", "h"])
            .code,
        2
    );
}

fn fetch_with_taint(scribe: &mut Scribe) {
    let call = scribe.open_call("fetch");
    scribe.push(&Taint::default());
    scribe.answer(call, &[]);
}

fn refuse_shell(scribe: &mut Scribe) {
    let mut call = scribe.template.clone();
    call.name = Some("shell".into());
    scribe.push(&Refusal {
        call,
        reason: String::new(),
        denied: Some("taint".into()),
        response: None,
    });
}

fn marked() -> Scribe {
    let mut scribe = Scribe::new();
    scribe.session(1, MARKED).response = Some(Default::default());
    scribe
}

#[test]
fn replay_contradicts_a_key_holder_who_ignores_or_invents_taint() {
    type Forgery = fn(&mut Scribe);
    let forgeries: [(Forgery, &str); 5] = [
        (
            |scribe| {
                scribe.response = None;
                scribe.call("fetch");
            },
            "fetch contradicted",
        ),
        (|scribe| _ = scribe.call("fetch"), "fetch contradicted"),
        (refuse_shell, "shell contradicted"),
        (
            |scribe| {
                fetch_with_taint(scribe);
                scribe.call("shell");
            },
            "shell contradicted",
        ),
        (
            |scribe| {
                scribe.push(&IllTyped::of(Taint::default(), "principal"));
                scribe.call("shell");
            },
            "shell contradicted",
        ),
    ];
    for (forge, expected) in forgeries {
        let mut scribe = marked();
        forge(&mut scribe);
        let (code, checks) = replay(&scribe.hand_over(), "log");
        assert_eq!((code, checks.last().unwrap().as_str()), (1, expected));
    }
}

#[test]
fn a_later_period_shows_earlier_taint_and_a_selection_claims_nothing() {
    let mut scribe = marked();
    fetch_with_taint(&mut scribe);
    refuse_shell(scribe.day(3));
    scribe.push(&TaintClear::default());
    scribe.call("shell");
    let user = scribe.hand_over();
    for (flags, check) in [
        (["--since", "2026-03-02"], "shell confirmed"),
        (["--tool", "shell"], "shell undecidable"),
    ] {
        user.ok(&[&["bundle", "log", "--out", "b"][..], &flags].concat());
        assert_eq!(replay(&user, "b"), (0, vec![check.to_owned(); 2]));
    }
}
