//! Takes back what `install` did to a config.

use super::{Config, Outcome, State, server::Server, wrapping::Undo};
use crate::output::Failure;

const NOTHING_WAITS: &str = "its changes will run unreviewed, even a release that you rejected";

impl Config {
    /// Only the servers with these `keys`, if there are any. Those are unwrapped whoever wrapped them.
    pub(crate) fn uninstall(&mut self, keys: &[String]) -> Result<(), Failure> {
        let mut document = self.document()?;
        let mut has_unwrapped = false;
        for server in self.wrapped_servers()? {
            let is_named = keys.iter().any(|key| key == server.key());
            if (is_named || keys.is_empty())
                && let Some(undo) = self.take_undo(&server, is_named)
            {
                for edit in server.unwrap(&undo) {
                    document.apply(&server.place, &edit);
                }
                has_unwrapped = true;
            }
        }
        if has_unwrapped {
            self.after = document.text();
            self.restore_original()?;
        }
        self.document().map(drop)
    }

    /// Takes how to unwrap a server out of the record, or notes why that server is skipped.
    fn take_undo(&mut self, server: &Server, is_named: bool) -> Option<Undo> {
        let is_command = !server.is_guest() && !server.flags().has("--url");
        let undo = match self.record.undo(&server.place) {
            Some(undo) if !server.is_guest() => undo.clone(),
            _ if is_command && is_named => Undo::of_any_command(),
            _ => {
                let mut why = "`install` didn't wrap it here; edit it by hand".to_owned();
                if is_command {
                    why += ", or name it with --server";
                }
                self.outcomes.push(Outcome::skipped(server, &why));
                return None;
            }
        };
        if server.has_outgrown(&undo) {
            self.falls_short = true;
            let why = "it has got variables, headers or another kind of server since; take that back, or edit it by hand";
            self.outcomes.push(Outcome::skipped(server, why));
            return None;
        }
        let note = server.flags().block().then(|| NOTHING_WAITS.to_owned());
        self.outcomes
            .push(Outcome::of(server, State::Unwrapped, note));
        self.record.note_undo(&server.place, None);
        Some(undo)
    }

    /// A file that only `install` has touched goes back byte for byte, if the servers that stay
    /// wrapped were the same then. Those steps are forgotten in any case.
    fn restore_original(&mut self) -> Result<(), Failure> {
        let mut original = self.before.clone();
        while let Some(earlier) = self.record.text_before(&original) {
            original = earlier;
        }
        let staying = self.wrapped_servers()?;
        let edited = std::mem::replace(&mut self.after, original);
        if self.wrapped_servers()? != staying {
            self.after = edited;
        }
        Ok(())
    }

    fn wrapped_servers(&self) -> Result<Vec<Server>, Failure> {
        Ok(self
            .servers()?
            .into_iter()
            .filter(Server::is_wrapped)
            .collect())
    }
}
