//! Gets a whole log ready to be proved or bundled.

use mcp_receipt_core::{Checkpoint, Form, body::Mark};

use super::Evidence;
use crate::{Error, Home, Source, VerifyOptions};

impl Home {
    /// A sound log and its latest checkpoint, which is added first if the log is ours and needs one.
    /// If it has no entry after the time `reach`, it gets a mark too.
    pub(crate) fn sealed(
        &self,
        log: &Source,
        reach: Option<u64>,
    ) -> Result<(Evidence, Checkpoint), Error> {
        let mut evidence = self.whole_log(log)?;
        let covered = evidence
            .report
            .checkpoint
            .as_ref()
            .map(|latest| latest.size() + 1);
        let is_ours = !log.is_stored() && self.has_written(log)?;
        // An archive's successor shows what came after it.
        let is_quiet = is_ours && evidence.last_news <= reach && !self.locate(log)?.is_archive();
        if is_quiet || (is_ours && covered != Some(evidence.report.entries)) {
            let writer = self.open_to_annotate(log)?;
            writer.write(|page| {
                if is_quiet {
                    page.push(&Mark {})?;
                }
                Ok(())
            })?;
            writer.checkpoint()?;
            evidence = self.whole_log(log)?;
        }
        match evidence.report.checkpoint.clone() {
            Some(latest) => Ok((evidence, latest)),
            None => Err(Error::file(log, "it has no checkpoint yet")),
        }
    }

    pub(super) fn whole_log(&self, log: &Source) -> Result<Evidence, Error> {
        let evidence = self.examine(log, &VerifyOptions::default())?;
        match (evidence.report.form, evidence.report.problem.clone()) {
            (Form::Log, None) => Ok(evidence),
            (Form::Log, Some(problem)) => Err(Error::Damaged {
                log: log.to_path_buf(),
                problem,
            }),
            _ => Err(Error::only_part(log)),
        }
    }
}
