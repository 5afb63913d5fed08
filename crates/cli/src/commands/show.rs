use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process, thread,
    time::Duration,
};

use clap::Args;

use super::home_and_log;
use crate::{
    output::{self, Failure},
    render::entry::{Context, Row},
    time,
};

const OUTCOMES: [&str; 7] =
    ["ok", "tool-error", "error", "pending", "cancelled", "lost", "refused"];
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

/// List a log's entries, as far as they verify
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt show --server files --tool write_file
  mcp-receipt show --outcome error --outcome lost --since 2026-03-03 --until 2026-03-09
  mcp-receipt show --follow --json

Filters of different kinds must all match; one that is repeated matches any of its values.
`show` doesn't judge who signed the log: `verify` does.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// Only entries of the server with this name
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Only receipts for this tool or prompt
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Only results with this outcome, or refusals
    #[arg(long = "outcome", value_name = "OUTCOME", value_parser = OUTCOMES)]
    outcomes: Vec<String>,
    /// From this date, time (UTC unless it has an offset) or age, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse_start)]
    since: Option<u64>,
    /// Up to this time; a date takes in that whole day
    #[arg(long, value_name = "TIME", value_parser = time::parse_end)]
    until: Option<u64>,
    /// Keep printing entries as they are added
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object an entry
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let mut reader = home.read(&log)?;
    let mut context = Context::default();
    let mut stdout = BufWriter::new(io::stdout().lock());
    loop {
        let polled = reader.poll(|entry| {
            let row = context.row(entry);
            if arguments.admits(&row) {
                let line = if arguments.json { output::json(&row) } else { Ok(format!("{row}\n")) };
                stop_on_failure(line.and_then(|line| stdout.write_all(line.as_bytes())));
            }
        });
        stop_on_failure(stdout.flush());
        polled?;
        if !arguments.follow {
            return Ok(());
        }
        thread::sleep(FOLLOW_PAUSE);
    }
}

/// There is no point in reading on when nobody listens.
fn stop_on_failure(written: io::Result<()>) {
    match written {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(0),
        Err(error) => process::exit(Failure::Output(error).report().into()),
    }
}

impl Arguments {
    fn admits(&self, row: &Row<'_>) -> bool {
        let among = |wanted: &[String], value: Option<&str>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_str()) == value)
        };
        (self.since.unwrap_or(0)..=self.until.unwrap_or(u64::MAX)).contains(&row.time)
            && among(&self.servers, row.server.as_deref())
            && among(&self.tools, row.name.as_deref())
            && among(&self.outcomes, row.outcome)
    }
}
