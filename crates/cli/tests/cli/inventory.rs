//! "Did we ever run that?" Whatever keeps the answer from being a sure no must show.

use mcp_receipt_core::{
    Hash, Manifest, Part, PartKind,
    body::{Call, Circumstances, CodeWithEcosystems, Definition, Session, Update},
};
use serde_json::{Value, json};

use crate::{scribe::Scribe, support::*};

/// `packages` is such as `mail=1.0.0 zod=4.1.0`.
fn tree(packages: &str) -> Manifest {
    let parts = packages.split(' ').map(|package| {
        let (name, version) = package.split_once('=').unwrap();
        Part {
            name: name.into(),
            version: version.into(),
            digest: Hash::of(package.as_bytes()),
            kind: PartKind::Package,
        }
    });
    let parts = Vec::from_iter(parts);
    Manifest {
        main: parts[0].item(),
        entry: String::new(),
        parts,
    }
}

fn lone(kind: PartKind, name: &str) -> Manifest {
    let mut manifest = tree(&format!("{name}="));
    manifest.parts[0].kind = kind;
    manifest
}

fn session_of(manifest: &Manifest) -> Session {
    Session {
        name: "post".into(),
        server: manifest.digest(),
        ..Session::default()
    }
}

impl Scribe {
    fn open(&mut self, session: &Session) -> &mut Self {
        self.template = Call {
            session: self.push(session),
            server: session.server,
            method: "tools/call".into(),
            ..Call::default()
        };
        self
    }

    fn define(&mut self, ecosystem: &str, code: &Manifest) -> &mut Self {
        let ecosystems = vec![ecosystem; code.parts.len()];
        self.push(&CodeWithEcosystems { code, ecosystems });
        self
    }

    fn start(&mut self, ecosystem: &str, packages: &str) -> &mut Self {
        let code = tree(packages);
        self.define(ecosystem, &code).open(&session_of(&code))
    }

    /// As a release that recorded no ecosystems did.
    fn start_as_before(&mut self, runtime: Option<&str>, code: &Manifest) -> &mut Self {
        self.push(&Definition::Code(code.clone()));
        self.open(&Session {
            started: Circumstances {
                runtime: runtime.map(str::to_owned),
                ..Circumstances::default()
            },
            ..session_of(code)
        })
    }
}

impl User {
    /// Its ID is the ecosystem, the name and the version.
    fn advise(&self, ecosystem: &str, name: &str, version: &str) {
        let id = format!("{ecosystem}-{name}-{version}");
        let package = json!({"ecosystem": ecosystem, "name": name});
        let record = json!({"id": id, "affected": [{"package": package, "versions": [version]}]});
        self.write(&format!("osv/{id}.json"), record.to_string());
    }

    /// `arguments` are parted by spaces.
    fn inventory(&self, arguments: &str) -> Ran {
        self.run(&Vec::from_iter(
            ["inventory"].into_iter().chain(arguments.split(' ')),
        ))
    }

    fn inventory_json(&self, arguments: &str) -> (i32, Value) {
        let ran = self.inventory(&format!("{arguments} --json"));
        (ran.code, serde_json::from_str(&ran.out).unwrap())
    }

    /// Each use, as its package, version and calls.
    fn uses(&self, arguments: &str) -> Vec<String> {
        let (_, answer) = self.inventory_json(arguments);
        let mut uses = Vec::new();
        for package in answer["packages"].as_array().unwrap() {
            for used in package["uses"].as_array().unwrap() {
                let line = format!(
                    "{} {} {}",
                    package["name"], package["version"], used["calls"]
                );
                uses.push(line.replace('"', ""));
            }
        }
        uses
    }

    /// Asks about a package that never ran, by an advisory and by name.
    #[track_caller]
    fn expect_doubt(&self, arguments: &str, code: i32, words: &str) {
        self.advise("npm", "absent", "1.0.0");
        for question in ["--advisories osv", "--package absent"] {
            let ran = self.inventory(&format!("{arguments} {question}"));
            assert_eq!(ran.code, code, "{}{}", ran.out, ran.err);
            assert!(ran.out.contains(words), "{}", ran.out);
            assert!(ran.out.ends_with("THE ANSWER IS INCOMPLETE.\n"));
        }
        let ran = self.inventory(&format!("{arguments} --format cyclonedx"));
        let document: Value = serde_json::from_str(&ran.out).unwrap();
        assert_eq!(document["compositions"][0]["aggregate"], "incomplete");
        assert!(ran.err.contains(words));
    }
}

fn matched(answer: &Value) -> Vec<&str> {
    let matches = answer["advisories"]["matches"].as_array().unwrap().iter();
    matches.map(|found| found["id"].as_str().unwrap()).collect()
}

/// 1.0.15 on the 1st, 1.0.16 from the 4th to the 6th, and 1.0.17 on the 9th.
fn three_releases(origin: &str) -> Scribe {
    let mut scribe = Scribe::with_origin(origin);
    scribe.start("npm", "@acme/mail=1.0.15 zod=4.1.0").call("a");
    scribe.day(4).start("npm", "@acme/mail=1.0.16 zod=4.1.0");
    scribe.call("a").call("b").day(6).call("c");
    scribe.day(9).start("npm", "@acme/mail=1.0.17 zod=4.1.0");
    scribe.call("a").day(10);
    scribe
}

#[test]
fn one_version_that_ran_months_ago_in_one_of_100_logs_is_found() {
    let user = Scribe::new().hand_over();
    for machine in 0..100 {
        let origin = format!("laptop-{machine}/log");
        let mut scribe = match machine {
            42 => three_releases(&origin),
            _ => Scribe::with_origin(&origin),
        };
        scribe.day(200).start("npm", "@acme/mail=1.0.17").call("a");
        user.write(&format!("fleet/laptop-{machine}.cbor"), scribe.sealed());
    }
    user.advise("npm", "@acme/mail", "1.0.16");
    user.advise("npm", "zod", "3.0.0");
    let ran = user.inventory("fleet --advisories osv");
    assert_eq!(ran.code, 3);
    assert_eq!(
        ran.out.replace('\\', "/"),
        "\
npm-@acme/mail-1.0.16 affects @acme/mail 1.0.16 (npm)
  Ran      fleet/laptop-42.cbor, the log laptop-42/log
             server post: 3 calls, from 2026-03-04T12:00:00Z to 2026-03-06T12:00:00Z

1 MATCH between 2 records and 4 packages that ran in 100 logs, from 2026-03-01 to 2026-09-16.
"
    );
    let later = user.inventory("fleet --advisories osv --since 2026-03-07");
    assert_eq!(later.code, 0, "{}", later.out);
}

#[test]
fn packages_are_listed_by_period_name_and_version() {
    let user = three_releases("laptop/log").hand_over();
    assert_eq!(
        user.inventory("log").out,
        "\
PACKAGE     VERSION  FROM  SERVER  FIRST       LAST        CALLS  LOG
@acme/mail  1.0.15   npm   post    2026-03-01  2026-03-01  1      log
@acme/mail  1.0.16   npm   post    2026-03-04  2026-03-06  3      log
@acme/mail  1.0.17   npm   post    2026-03-09  2026-03-09  1      log
zod         4.1.0    npm   post    2026-03-01  2026-03-09  5      log

4 packages ran in 1 log, from 2026-03-01 to 2026-03-09.
"
    );
    let period = "--since 2026-03-05 --until 2026-03-07";
    let expected = ["@acme/mail 1.0.16 1", "zod 4.1.0 1"];
    assert_eq!(user.uses(&format!("log {period}")), expected);
    user.ok(&Vec::from_iter(
        format!("bundle log --out range {period}").split(' '),
    ));
    assert_eq!(user.uses(&format!("range {period}")), expected);
    assert!(user.inventory("range").out.contains("it has only entries"));
    assert_eq!(user.inventory("range --since 2026-03-01").code, 2);

    assert_eq!(user.uses("log --package @acme/mail").len(), 3);
    assert_eq!(
        user.uses("log --package @acme/mail@1.0.16 --package zod@v4.1.0"),
        ["@acme/mail 1.0.16 3", "zod 4.1.0 5"]
    );
    let ran = user.inventory("log --package zod@3.0.0");
    assert_eq!(ran.code, 0);
    assert!(ran.out.contains("zod 3.0.0 was not found in 1 log"));
    assert!(ran.out.contains("4.1.0"));
}

#[test]
fn a_question_that_no_package_could_answer_is_refused() {
    let user = three_releases("laptop/log").hand_over();
    for package in "zod@^4 zod@latest zod@ zod==4.1.0 zo* @acme @acme/ pkg:npm/zod a,b".split(' ') {
        let ran = user.inventory(&format!("log --package {package}"));
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{package}");
    }
    user.write("empty/README", "");
    for arguments in [
        "log --advisories empty",
        "log --advisories absent",
        "log --server pots",
        "absent",
    ] {
        let ran = user.inventory(arguments);
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{arguments}");
    }
}

#[test]
fn a_python_name_and_version_are_found_in_any_spelling() {
    let mut scribe = Scribe::new();
    scribe.start("PyPI", "mcp-server-git=2.0").call("a");
    let user = scribe.hand_over();
    assert_eq!(user.uses("log --package MCP_Server.git@2.0.0").len(), 1);
    user.advise("npm", "mcp-server-git", "2.0.0");
    let ran = user.inventory("log --advisories osv");
    assert_eq!(ran.code, 0);
    assert!(ran.out.contains("NO RECORD is about PyPI"));
    user.advise("PyPI", "MCP_Server_Git", "2.0.0");
    assert_eq!(user.inventory("log --advisories osv").code, 3);
}

#[test]
fn a_short_npm_version_is_a_series_and_a_numbered_download_is_read() {
    let mut scribe = Scribe::new();
    scribe.start("npm", "mail=4.1.5").call("a");
    let user = scribe.hand_over();
    let found = ["4", "4.1", "4.1.0", "4.10"]
        .map(|own| user.uses(&format!("log --package mail@{own}")).len());
    assert_eq!(found, [1, 1, 0, 0]);
    user.advise("npm", "mail", "4.1.5");
    let record = std::fs::read_dir(user.path("osv"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    std::fs::rename(&record, record.with_extension("json.1")).unwrap();
    assert_eq!(user.inventory("log --advisories osv").code, 3);
}

#[test]
fn code_that_was_started_counts_without_a_call_and_blocked_code_is_told_apart() {
    let mut scribe = Scribe::new();
    scribe.start("npm", "mail=1.0.0").day(3);
    let refused = tree("mail=2.0.0");
    scribe.define("npm", &refused).open(&Session {
        blocking: true,
        ..session_of(&refused)
    });
    let user = scribe.hand_over();
    assert_eq!(user.uses("log"), ["mail 1.0.0 0"]);
    assert!(user.uses("log --since 2026-03-02").is_empty());

    user.advise("npm", "mail", "2.0.0");
    for question in ["log --advisories osv", "log --package mail@2.0.0"] {
        let ran = user.inventory(question);
        assert_eq!(ran.code, 0);
        assert!(ran.out.contains("It was blocked and not started"));
    }
    user.advise("npm", "mail", "1.0.0");
    assert_eq!(user.inventory("log --advisories osv").code, 3);
}

#[test]
fn code_stays_loaded_after_its_files_have_changed() {
    let mut scribe = Scribe::new();
    scribe.start("npm", "mail=1.0.0").call("a").day(2);
    let newer = tree("mail=2.0.0");
    scribe.define("npm", &newer).template.server = newer.digest();
    scribe.push(&Update {
        session: scribe.template.session,
        server: newer.digest(),
        partial: Vec::new(),
    });
    let user = scribe.day(5).call("a").hand_over();
    assert_eq!(
        user.uses("log --since 2026-03-04"),
        ["mail 1.0.0 0", "mail 2.0.0 1"]
    );
}

#[test]
fn an_older_log_is_matched_by_each_digests_runtime_or_else_against_both() {
    let mut scribe = Scribe::new();
    scribe.start_as_before(Some("python 3.12.1"), &tree("a=1.0.0"));
    scribe.start_as_before(Some("node v22.1.0"), &tree("b=1.0.0"));
    scribe.start_as_before(None, &tree("c=1.0.0"));
    scribe.start_as_before(None, &tree("d=1.0.0"));
    scribe.start("PyPI", "d=1.0.0");
    let user = scribe.hand_over();
    for name in ["a", "b", "c", "d"] {
        user.advise("npm", name, "1.0.0");
        user.advise("PyPI", name, "1.0.0");
    }
    let (code, answer) = user.inventory_json("log --advisories osv");
    assert_eq!(code, 3);
    assert_eq!(
        matched(&answer).join(" ").replace("-1.0.0", ""),
        "PyPI-a npm-b npm-c PyPI-c PyPI-d"
    );
    let bases = (0..4).map(|index| &answer["packages"][index]["uses"][0]["ecosystem"]);
    assert_eq!(
        Vec::from_iter(bases),
        ["inferred", "inferred", "unknown", "recorded"]
    );
}

#[test]
fn a_log_that_is_not_sound_gives_no_clean_answer() {
    let mut scribe = three_releases("laptop/log");
    let user = scribe.hand_over();
    let bytes = scribe.sealed().to_vec();

    let mut altered = bytes.clone();
    altered[bytes.len() / 2] ^= 1;
    user.write("altered", altered);
    user.expect_doubt("altered", 1, "DAMAGED");
    user.write("cut", &bytes[..bytes.len() - 5]);
    user.expect_doubt("cut", 4, "unfinished");
    user.expect_doubt("log absent", 2, "absent");
    user.write("empty/README", "");
    user.expect_doubt("log empty", 2, "gave no logs");
    user.expect_doubt("log --until 2026-04-01", 4, "BEFORE THE PERIOD DOES");
    user.ok(&["bundle", "log", "--tool", "b", "--out", "selection"]);
    user.expect_doubt("selection", 4, "only chosen entries");

    user.write("later", scribe.successor("laptop/later").sealed());
    user.expect_doubt("later", 4, "it succeeds the log laptop/log");
    assert_eq!(user.inventory("log later --advisories osv").code, 0);

    let stranger = User::new();
    stranger.write("log", bytes);
    stranger.expect_doubt("log", 5, "NO TRUSTED KEY");
}

#[test]
fn code_whose_packages_are_not_all_known_gives_no_clean_answer() {
    let known = tree("mail=1.0.0");
    let remote = lone(PartKind::Endpoint, "https://mail.example/mcp");
    let image = lone(PartKind::Image, "ghcr.io/acme/mail");
    let partial = Session {
        partial: vec!["NODE_OPTIONS loads more".into()],
        ..session_of(&known)
    };
    let asserted = Session {
        asserted: true,
        ..session_of(&known)
    };
    for (session, words) in [
        (partial, "partial: NODE_OPTIONS"),
        (asserted, "hashed nothing"),
        (session_of(&remote), "remote server"),
        (session_of(&image), "an image"),
        (session_of(&tree("undefined=1.0.0")), "doesn't say what"),
    ] {
        let mut scribe = Scribe::new();
        for code in [&known, &remote, &image] {
            scribe.push(&Definition::Code(code.clone()));
        }
        scribe.open(&session).call("a");
        scribe.open(&Session {
            name: "sound".into(),
            ..session_of(&known)
        });
        let user = scribe.hand_over();
        user.expect_doubt("log", 4, words);
        assert_eq!(user.inventory("log").code, 0);
        let narrowed = user.inventory("log --advisories osv --server sound");
        assert_eq!(narrowed.code, 0, "{}", narrowed.out);
    }
}

#[test]
fn an_advisory_that_cannot_be_read_or_decided_gives_no_clean_answer_and_hides_no_match() {
    let mut scribe = Scribe::new();
    scribe.start("npm", "mail=1.0.0 odd=nightly").call("a");
    scribe.start_as_before(Some("node v22"), &lone(PartKind::Checkout, "own"));
    let user = scribe.hand_over();
    user.advise("npm", "mail", "2.0.0");
    assert_eq!(user.inventory("log --advisories osv").code, 0);

    user.write("osv/cut.json", "{\"id\": \"A");
    user.advise("npm", "odd", "1.0.0");
    user.advise("npm", "own", "1.0.0");
    let ran = user.inventory("log --advisories osv");
    assert_eq!(ran.code, 4);
    for words in [
        "cut.json: it is no OSV record",
        "may affect odd: the version `nightly` can't be ordered",
        "may affect own: its version is not known",
    ] {
        assert!(ran.out.contains(words), "{}", ran.out);
    }
    assert_eq!(user.uses("log --package odd@1.0.0"), ["odd nightly 1"]);
    user.advise("npm", "mail", "1.0.0");
    assert_eq!(user.inventory("log --advisories osv").code, 3);
}

#[test]
fn cyclonedx_has_a_purl_for_each_package_and_refers_to_what_an_advisory_affects() {
    let mut scribe = Scribe::new();
    scribe.start("npm", "@acme/mail=1.0.0+b JSONStream=1.3.5");
    scribe.start("PyPI", "torch=1!2.0");
    scribe.start_as_before(None, &tree("either=1.0.0"));
    scribe.start_as_before(None, &lone(PartKind::Image, "ghcr.io/acme/mail"));
    let user = scribe.hand_over();
    user.advise("PyPI", "either", "1.0.0");
    let ran = user.inventory("log --format cyclonedx --advisories osv");
    let document: Value = serde_json::from_str(&ran.out).unwrap();
    let components = document["components"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(components.iter().map(|component| &component["purl"])),
        [
            "pkg:npm/%40acme/mail@1.0.0%2Bb",
            "pkg:npm/JSONStream@1.3.5",
            "pkg:npm/either@1.0.0",
            "pkg:pypi/either@1.0.0",
            "pkg:oci/mail?repository_url=ghcr.io%2Facme%2Fmail",
            "pkg:pypi/torch@1%212.0",
        ]
    );
    assert_eq!(ran.code, 3);
    assert_eq!(
        document["vulnerabilities"][0]["affects"],
        json!([{"ref": components[3]["bom-ref"]}])
    );
}

#[test]
fn no_text_of_a_log_or_an_advisory_reaches_the_terminal_as_it_is() {
    let name = "mail\u{1b}[2J\u{202e}\nNo";
    let mut scribe = Scribe::new();
    scribe.start("npm", &format!("{name}=1.0.0")).call("a");
    let user = scribe.hand_over();
    let affected = json!({"package": {"ecosystem": "npm", "name": name}, "versions": ["1.0.0"]});
    let record = json!({"id": name, "summary": name, "aliases": [name], "affected": [affected]});
    user.write("osv/a.json", record.to_string());
    for flags in [
        "",
        " --advisories osv",
        " --advisories osv --json",
        " --advisories osv --format cyclonedx",
    ] {
        let out = user.inventory(&format!("log{flags}")).out;
        assert!(out.contains("[2J"));
        assert!(!out.contains(['\u{1b}', '\u{202e}']) && !out.contains("\nNo"));
    }
}
