use std::path::PathBuf;

use clap::{Args, ValueEnum};
use mcp_receipt_host::{Evidence, Exhibit};
use serde::Serialize;

use super::{
    filter::Filter,
    trust::{Trust, warn_of_doubt},
};
use crate::{
    output::{self, Failure, Stream},
    render::{ocsf, spreadsheet},
};

/// Print the verified entries of a log or bundle for other tools
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt export --format csv --since 2026-03-03 --until 2026-03-09 > march.csv
  mcp-receipt export laptop.cbor --signer laptop.vkey --format ocsf > events.jsonl

It exits with 1 if the file is damaged, and with 5 if no trusted key signed it.")]
pub(crate) struct Arguments {
    /// The log or bundle; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// What to print
    #[arg(long)]
    format: Format,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A JSON object a line, for each entry
    Jsonl,
    /// A row for each entry, safe to open in a spreadsheet
    Csv,
    /// An OCSF event a line, for each receipt and each drift finding
    Ocsf,
}

/// Programs rely on these fields.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    row: &'a mcp_receipt_host::Row<'a>,
    origin: &'a str,
    leaf: mcp_receipt_core::Hash,
    digest: Option<mcp_receipt_core::Hash>,
}

pub(crate) fn run(
    Arguments {
        log,
        format,
        trust,
        filter,
    }: &Arguments,
) -> Result<u8, Failure> {
    let (home, sources, options) = trust.prepare(log, &filter.when)?;
    let mut is_first = true;
    sources.each(
        |log| home.examine(log, &options),
        |log, evidence| {
            let evidence = evidence?;
            let code = warn_of_doubt(log, evidence.report());
            if !sources.is_fleet() {
                filter.warn_of_misspelling(evidence.report());
            }
            print(&evidence, *format, filter, std::mem::take(&mut is_first)).map(|()| code)
        },
    )
}

fn print(
    evidence: &Evidence,
    format: Format,
    filter: &Filter,
    is_first: bool,
) -> Result<(), Failure> {
    let (report, mut stdout) = (evidence.report(), Stream::new());
    let origin = report.origin.as_deref().unwrap_or_default();
    if format == Format::Csv {
        let mut sheet = spreadsheet::writer(&mut stdout, is_first)?;
        evidence.walk(|Exhibit { row, .. }| {
            let cells = Some(row)
                .filter(|row| filter.admits(row))
                .map(|row| spreadsheet::cells(origin, row));
            cells.map_or(Ok(()), |cells| {
                sheet
                    .write_record(cells)
                    .map_err(|error| Failure::Output(error.into()))
            })
        })?;
        return Ok(());
    }
    evidence.walk(|Exhibit { entry, row, .. }| {
        if !filter.admits(row) {
            return Ok(());
        } else if format == Format::Jsonl {
            stdout.put(output::json(&Line {
                row,
                origin,
                leaf: entry.leaf_hash(),
                digest: row.digest,
            })?);
            return Ok(());
        }
        let later = &report.drift[report
            .drift
            .partition_point(|finding| finding.seq < row.seq)..];
        let found = later.iter().take_while(|finding| finding.seq == row.seq);
        for event in ocsf::receipt(origin, row)
            .into_iter()
            .chain(found.map(|finding| ocsf::finding(origin, finding)))
        {
            stdout.put(output::json(&event)?);
        }
        Ok::<(), Failure>(())
    })
}
