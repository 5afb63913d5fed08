use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    slice,
};

use clap::{ArgGroup, Args};
use mcp_receipt_core::Hash;
use mcp_receipt_host::{Evidence, Exhibit, Home, Payload, Source};
use mcp_receipt_text::{saved, visible};
use serde_json::json;

use super::{
    filter::Filter,
    listing::{Listing, sound},
    sources::Sources,
    stories,
    trust::{ApproverFiles, Signers},
};
use crate::{
    output::{self, Failure, Stream},
    render::payload,
};

const FIELDS: [&str; 4] = ["request", "response", "forwarded", "message"];
/// The message is not there, or is another.
const NOT_SHOWN: u8 = 1;

/// List the entries of a log or bundle, or tell the story of one call
#[derive(Args)]
#[command(
    group(ArgGroup::new("message").args(["payload", "matching"]).conflicts_with("follow")),
    after_help = "\
Examples:
  mcp-receipt show --server files --tool write_file
  mcp-receipt show --outcome error --outcome lost --since 2026-03-03 --until 2026-03-09
  mcp-receipt show --follow --json
  mcp-receipt show march.bundle --entry 412 --payload
  mcp-receipt show q1.bundle q2.bundle --entry 412 --signer laptop.vkey
  mcp-receipt show --match request.json

Filters of different kinds must all match; one that is repeated matches any of its values.
With --entry, it says what code served a call, who approved that, under which grant, and how it ended.
Without --signer, `show` doesn't judge who signed the log: `verify` does."
)]
pub(crate) struct Arguments {
    /// The log, bundle or proof, or with --entry several of one log; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Print the entry's message, checked against its commitment; exit 1 if it isn't at hand
    #[arg(long, requires = "entries")]
    payload: bool,
    /// Check that the entry commits to the message in this file, or without --entry find those that do; exit 1 if none does, or if that can't be checked
    #[arg(long = "match", value_name = "FILE")]
    matching: Option<PathBuf>,
    /// Which of an entry's two messages [default: its main one for --payload, either for --match]
    #[arg(long, value_parser = FIELDS, requires = "message")]
    field: Option<String>,
    /// For --match on another's log: the salt that the same command gave its owner
    #[arg(long, value_name = "HEX", requires = "matching")]
    salt: Option<Hash>,
    #[command(flatten)]
    signers: Signers,
    #[command(flatten)]
    approvers: ApproverFiles,
    /// Keep printing entries as they are added
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object an entry
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let mut sources = Sources::named(&home, &arguments.logs)?;
    let wants_message = arguments.payload || arguments.matching.is_some();
    // Each log numbers its own entries.
    if arguments.filter.entries.is_empty() && !arguments.follow && !wants_message {
        sources = sources.with_archives(&home);
    }
    let mut listing = Listing::new(&arguments.filter, arguments.json);
    let mut logs = &sources.logs[..];
    if let Some((log, stories)) = arguments.stories(&home, &sources)? {
        logs = slice::from_ref(log);
        listing.stories = stories;
    }
    match logs {
        [log] if wants_message => return arguments.message(log, &sound(&home, log)?),
        [log] if !sources.are_found && home.is_excerpt(log) => listing.of_excerpt(&home, log)?,
        [log] if !sources.are_found => listing.of_log(&home, log, arguments.follow)?,
        _ if wants_message || arguments.follow => {
            return Err(Failure::Usage(
                "--payload and --match take one log, and --follow one file; name it".to_owned(),
            ));
        }
        _ => return listing.of_fleet(&home, &sources),
    }
    Ok(0)
}

impl Arguments {
    /// None unless entries were named, of files that can be read again.
    fn stories<'a>(
        &self,
        home: &Home,
        sources: &'a Sources,
    ) -> Result<Option<(&'a Source, stories::Stories)>, Failure> {
        let mut options = self.signers.options()?;
        options.approvers = self.approvers.read()?;
        let has_signers = !options.signers.is_empty();
        let are_files = sources.logs.iter().all(|log| log.is_file()) && !sources.are_found;
        if self.filter.entries.is_empty() || self.follow || !are_files {
            if has_signers || options.approvers.is_some() {
                let why = "--signer and --approver go with --entry, on regular files; otherwise use `verify`";
                return Err(Failure::Usage(why.to_owned()));
            }
            return Ok(None);
        }
        let insists = has_signers || sources.logs.len() > 1;
        stories::find(home, sources, &options, &self.filter.entries, insists).map(Some)
    }

    /// Prints each entry that commits to the message in `file`.
    fn search(&self, log: &Path, evidence: &Evidence, file: &Path) -> Result<u8, Failure> {
        let forms = digests_of_forms(file)?;
        let mut has_found = false;
        let mut has_all_salts = true;
        evidence.walk(|exhibit| {
            let commitments = self.commitments(exhibit);
            if commitments.is_empty() || !self.filter.admits(&exhibit.row) {
                return Ok(());
            }
            match Comparison::of(exhibit, &commitments, &forms, self.salt) {
                Comparison::Different => {}
                Comparison::NoSalt => has_all_salts = false,
                same => {
                    has_found = true;
                    self.print(&same, file, exhibit.row.seq)?;
                }
            }
            Ok::<(), Failure>(())
        })?;
        if has_found {
            return Ok(0);
        }
        let (file, log) = (file.display(), log.display());
        let why = if has_all_salts {
            format!("{file} matches NO entry of {log}. It must be the very bytes that were sent.")
        } else {
            format!(
                "can't check {file} against all of {log}: ask its owner to run the same command, and pass what it prints with --salt."
            )
        };
        let matches = has_all_salts.then_some(false);
        let fields =
            json!({"seq": null, "matches": matches, "field": null, "salt": null, "why": why});
        output::print_either(self.json, &fields, &output::lines(&[why]))?;
        Ok(NOT_SHOWN)
    }

    fn commitments<'a>(&self, exhibit: &Exhibit<'a>) -> Vec<(&'a str, Hash)> {
        let is_wanted =
            |(field, _): &(&str, Hash)| self.field.as_deref().is_none_or(|own| own == *field);
        exhibit.entry.commitments().filter(is_wanted).collect()
    }

    fn message(&self, log: &Path, evidence: &Evidence) -> Result<u8, Failure> {
        if let (Some(file), []) = (&self.matching, &self.filter.entries[..]) {
            return self.search(log, evidence, file);
        }
        let [seq] = self.filter.entries[..] else {
            return Err(Failure::Usage(
                "give --entry once; `replay` prints many messages".to_owned(),
            ));
        };
        let mut code = None;
        evidence.walk(|exhibit| {
            if exhibit.row.seq == seq {
                code = Some(self.message_of(exhibit)?);
            }
            Ok::<(), Failure>(())
        })?;
        code.ok_or_else(|| Failure::Usage(format!("{} has no entry {seq}", log.display())))
    }

    fn message_of(&self, exhibit: &Exhibit<'_>) -> Result<u8, Failure> {
        let seq = exhibit.row.seq;
        let commitments = self.commitments(exhibit);
        let Some((field, commitment)) = commitments.first() else {
            let kind = exhibit.row.kind;
            let what = self.field.as_deref().unwrap_or("message");
            return Err(Failure::Usage(format!(
                "entry {seq} ({kind}) commits to no {what}; name a call or a result"
            )));
        };
        if let Some(file) = &self.matching {
            let comparison =
                Comparison::of(exhibit, &commitments, &digests_of_forms(file)?, self.salt);
            return self.print(&comparison, file, seq);
        }
        let found = exhibit.payload(commitment)?;
        if self.json {
            output::print(&output::json(
                &json!({"seq": seq, "payload": payload::json(field, &found)}),
            )?)?;
        } else if let Payload::Disclosed(disclosure) = &found {
            print_message(&disclosure.message);
        } else {
            output::warn(&format!(
                "the {field} of entry {seq} is {}",
                payload::explain(&found)
            ));
        }
        Ok(if matches!(found, Payload::Disclosed(_)) {
            0
        } else {
            NOT_SHOWN
        })
    }

    fn print(&self, comparison: &Comparison<'_>, file: &Path, seq: u64) -> Result<u8, Failure> {
        let lines = comparison.lines(file, seq);
        let mut fields =
            json!({"seq": seq, "matches": null, "field": null, "salt": null, "why": null});
        let mut code = NOT_SHOWN;
        match comparison {
            Comparison::Same { field, salt } => {
                fields["matches"] = json!(true);
                fields["field"] = json!(field);
                fields["salt"] = json!(salt);
                code = 0;
            }
            Comparison::Different => fields["matches"] = json!(false),
            Comparison::NoSalt => fields["why"] = json!(lines[0]),
        }
        output::print_either(self.json, &fields, &output::lines(&lines))?;
        Ok(code)
    }
}

fn digests_of_forms(file: &Path) -> Result<[Hash; 3], Failure> {
    Ok(saved::message(file)?.map(|form| Hash::of(&form)))
}

/// A file gets the very bytes, and a terminal nothing that it would act on.
fn print_message(message: &[u8]) {
    let mut stdout = Stream::new();
    if io::stdout().is_terminal() {
        stdout.put(&*visible(&String::from_utf8_lossy(message)));
    } else {
        stdout.put(message);
    }
    stdout.put("\n");
}

/// Whether a file holds a message that an entry commits to.
enum Comparison<'a> {
    Same { field: &'a str, salt: Hash },
    Different,
    NoSalt,
}

impl<'a> Comparison<'a> {
    fn of(
        exhibit: &Exhibit<'_>,
        commitments: &[(&'a str, Hash)],
        forms: &[Hash],
        given: Option<Hash>,
    ) -> Self {
        let given = given.map(|salt| salt.0);
        for (field, commitment) in commitments {
            for form in forms {
                if let Some(salt) = exhibit.open_by_digest(commitment, *form, given) {
                    return Self::Same {
                        field,
                        salt: Hash(salt),
                    };
                }
            }
        }
        let has_salts = given.is_some()
            || commitments
                .iter()
                .all(|(_, commitment)| exhibit.has_salt(commitment));
        if has_salts {
            Self::Different
        } else {
            Self::NoSalt
        }
    }

    fn lines(&self, file: &Path, seq: u64) -> [String; 2] {
        let file = file.display();
        match self {
            Self::Same { field, salt } => [
                format!("{file} is the {field} that entry {seq} commits to."),
                format!("Anyone can check that with --salt {salt}"),
            ],
            Self::Different => [
                format!("{file} does NOT match entry {seq}."),
                "It must be the very bytes that were sent, and a --salt must be this message's."
                    .to_owned(),
            ],
            Self::NoSalt => [
                format!("can't check {file} against entry {seq}: the entry's salt is not at hand."),
                "Ask the log's owner to run the same command, and pass what it prints with --salt."
                    .to_owned(),
            ],
        }
    }
}
