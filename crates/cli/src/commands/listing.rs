//! Lists entries for `show`, and says so when an empty list would mislead.

use std::{collections::BTreeSet, path::Path, thread, time::Duration};

use mcp_receipt_core::{Form, Report};
use mcp_receipt_host::{Error, Evidence, Exhibit, Home, Row, Rows, Source, VerifyOptions};
use mcp_receipt_verify::{report_text, time};

use super::{
    filter::Filter,
    sources::Sources,
    stories::{Stories, Told},
};
use crate::{
    output::{self, Failure, Stream},
    render::entry,
};

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Listing<'a> {
    filter: &'a Filter,
    json: bool,
    stdout: Stream,
    /// The names of all servers that went by, listed or not.
    servers: BTreeSet<String>,
    is_empty: bool,
    pub(super) stories: Stories,
}

#[derive(serde::Serialize)]
struct RowWithStory<'a> {
    #[serde(flatten)]
    row: &'a Row<'a>,
    story: &'a Told,
}

#[derive(serde::Serialize)]
struct FleetRow<'a> {
    file: &'a str,
    #[serde(flatten)]
    row: &'a Row<'a>,
}

impl<'a> Listing<'a> {
    pub(super) fn new(filter: &'a Filter, json: bool) -> Self {
        Self {
            filter,
            json,
            stdout: Stream::new(),
            servers: BTreeSet::new(),
            is_empty: true,
            stories: Stories::default(),
        }
    }

    pub(super) fn of_log(&mut self, home: &Home, log: &Path, follow: bool) -> Result<(), Failure> {
        let mut reader = home.read(log)?;
        let mut rows = Rows::default();
        let mut poll = |listing: &mut Self| {
            let mut listed = Ok(());
            let polled = reader.poll(|entry| {
                if listed.is_ok() {
                    listed = listing.add(&rows.next(entry));
                }
            });
            listing.stdout.send();
            listed.and(polled.map_err(Failure::from))
        };
        poll(self)?;
        if !follow {
            return self.filter.check_servers(&self.servers);
        }
        // The server may yet start.
        if let Err(failure) = self.filter.check_servers(&self.servers) {
            output::warn(&failure);
        }
        loop {
            thread::sleep(FOLLOW_PAUSE);
            poll(self)?;
        }
    }

    pub(super) fn of_excerpt(&mut self, home: &Home, file: &Source) -> Result<(), Failure> {
        let evidence = sound(home, file)?;
        evidence.walk(|exhibit| self.add(&exhibit.row))?;
        self.stdout.send();
        if self.is_complete_in(home, file, evidence.report()) {
            return self.filter.check_servers(&self.servers);
        }
        let doubt = format!(
            "can't know what else the log has: {} holds only {}",
            file.display(),
            holdings(evidence.report())
        );
        if self.is_empty {
            return Err(Failure::Usage(format!(
                "nothing here matches, and `show` {doubt}"
            )));
        }
        if self.filter.when.period().is_bounded() {
            output::warn(&doubt);
        }
        Ok(())
    }

    pub(super) fn of_fleet(&mut self, home: &Home, sources: &Sources) -> Result<u8, Failure> {
        let code = sources.each(
            |log| home.examine(log, &VerifyOptions::default()),
            |log, evidence| self.add_among(log, &evidence?).map(|()| 0),
        )?;
        if code == 0 {
            self.filter.check_servers(&self.servers)?;
        }
        Ok(code)
    }

    /// Whether a bundle has every entry that the filter could pick.
    fn is_complete_in(&self, home: &Home, file: &Source, report: &Report) -> bool {
        let Form::Range { first, last, .. } = report.form else {
            return false;
        };
        let mut options = VerifyOptions::default();
        options.period = self.filter.when.period();
        let holds_period = || {
            home.verify(file, &options, |_| {})
                .is_ok_and(|asked| asked.gaps.is_empty())
        };
        self.filter
            .entries
            .iter()
            .all(|seq| (first..=last).contains(seq))
            && (!options.period.is_bounded() || holds_period())
    }

    fn add(&mut self, row: &Row<'_>) -> Result<(), Failure> {
        if !self.picks(row) {
            return Ok(());
        }
        self.stdout
            .put(match (self.stories.get(row.seq), self.json) {
                (Some(story), true) => output::json(&RowWithStory { row, story })?,
                (Some(story), false) => entry::line(row) + "\n" + &story.text(),
                (None, true) => output::json(row)?,
                (None, false) => entry::line(row) + "\n",
            });
        Ok(())
    }

    /// Says whose entries they are, in a heading or a field.
    fn add_among(&mut self, log: &Path, evidence: &Evidence) -> Result<(), Failure> {
        let file = log.to_string_lossy();
        let mut heading = Some(output::lines(&[format!("{file}:")]));
        evidence.walk(|Exhibit { row, .. }| {
            if !self.picks(row) {
                return Ok(());
            }
            if self.json {
                self.stdout
                    .put(output::json(&FleetRow { file: &file, row })?);
            } else {
                self.stdout
                    .put(heading.take().unwrap_or_default() + &entry::line(row) + "\n");
            }
            Ok::<(), Failure>(())
        })?;
        self.stdout.send();
        Ok(check_sound(log, evidence)?)
    }

    fn picks(&mut self, row: &Row<'_>) -> bool {
        if let Some(server) = row.server.as_deref()
            && !self.servers.contains(server)
        {
            self.servers.insert(server.to_owned());
        }
        let is_picked = self.filter.admits(row);
        self.is_empty &= !is_picked;
        is_picked
    }
}

pub(super) fn sound(home: &Home, log: &Source) -> Result<Evidence, Error> {
    let evidence = home.examine(log, &VerifyOptions::default())?;
    check_sound(log, &evidence).map(|()| evidence)
}

fn check_sound(log: &Path, evidence: &Evidence) -> Result<(), Error> {
    match evidence.report().problem.clone() {
        Some(problem) => Err(Error::Damaged {
            log: log.to_owned(),
            problem,
        }),
        None => Ok(()),
    }
}

fn holdings(report: &Report) -> String {
    let (first, last) = report.times.unwrap_or_default();
    format!(
        "{}, dated {} to {}",
        report_text::extent(report),
        time::format(first),
        time::format(last)
    )
}
