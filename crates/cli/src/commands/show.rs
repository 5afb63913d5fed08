use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::{ArgGroup, Args};
use mcp_receipt_core::Hash;
use mcp_receipt_host::{Evidence, Exhibit, Home, Payload};
use mcp_receipt_text::{saved, visible};
use serde_json::json;

use super::{
    filter::Filter,
    listing::{Listing, sound},
    sources::Sources,
};
use crate::{
    output::{self, Failure, Stream},
    render::payload,
};

const FIELDS: [&str; 4] = ["request", "response", "forwarded", "message"];
/// The message is not there, or is another.
const NOT_SHOWN: u8 = 1;

/// List the entries of a log, bundle or proof, as far as they verify; show or match a message
#[derive(Args)]
#[command(
    group(ArgGroup::new("message").args(["payload", "matching"]).requires("entries").conflicts_with("follow")),
    after_help = "\
Examples:
  mcp-receipt show --server files --tool write_file
  mcp-receipt show --outcome error --outcome lost --since 2026-03-03 --until 2026-03-09
  mcp-receipt show --follow --json
  mcp-receipt show march.bundle --entry 412 --payload
  mcp-receipt show --entry 412 --match request.json

Filters of different kinds must all match; one that is repeated matches any of its values.
`show` doesn't judge who signed the log: `verify` does."
)]
pub(crate) struct Arguments {
    /// The log, bundle or proof; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Print the entry's message, checked against its commitment; exit 1 if it isn't at hand
    #[arg(long)]
    payload: bool,
    /// Check that the message in this file is the one that the entry commits to; exit 1 if not, or if that can't be checked
    #[arg(long = "match", value_name = "FILE")]
    matching: Option<PathBuf>,
    /// Which of an entry's two messages [default: its main one for --payload, either for --match]
    #[arg(long, value_parser = FIELDS, requires = "message")]
    field: Option<String>,
    /// For --match on another's log: the salt that the same command gave its owner
    #[arg(long, value_name = "HEX", requires = "matching")]
    salt: Option<Hash>,
    /// Keep printing entries as they are added
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object an entry
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let mut sources = Sources::named(&home, &arguments.log)?;
    // Each log numbers its own entries.
    if arguments.filter.entries.is_empty() && !arguments.follow {
        sources = sources.with_archives(&home);
    }
    let wants_message = arguments.payload || arguments.matching.is_some();
    let mut listing = Listing::new(&arguments.filter, arguments.json);
    match &sources.logs[..] {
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
    fn message(&self, log: &Path, evidence: &Evidence) -> Result<u8, Failure> {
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
        let is_wanted =
            |(field, _): &(&str, Hash)| self.field.as_deref().is_none_or(|own| own == *field);
        let seq = exhibit.row.seq;
        let commitments = Vec::from_iter(exhibit.entry.commitments().filter(is_wanted));
        let Some((field, commitment)) = commitments.first() else {
            let kind = exhibit.row.kind;
            let what = self.field.as_deref().unwrap_or("message");
            return Err(Failure::Usage(format!(
                "entry {seq} ({kind}) commits to no {what}; name a call or a result"
            )));
        };
        if let Some(file) = &self.matching {
            return self.compare(exhibit, &commitments, file);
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

    fn compare(
        &self,
        exhibit: &Exhibit<'_>,
        commitments: &[(&str, Hash)],
        file: &Path,
    ) -> Result<u8, Failure> {
        let seq = exhibit.row.seq;
        let forms = saved::message(file)?;
        let given = self.salt.map(|salt| salt.0);
        let comparison = Comparison::of(exhibit, commitments, &forms, given);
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
        forms: &[Vec<u8>],
        given: Option<[u8; 32]>,
    ) -> Self {
        for (field, commitment) in commitments {
            for form in forms {
                if let Some(salt) = exhibit.open(commitment, form, given) {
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
