//! What a home runs under a name, with all that it has accepted of that: what is signed, and what is locked.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use mcp_receipt_core::{
    Hash, VerifiedEntry,
    body::{Body, Close, Session, Surface, Update, Variance},
    drift::Drift,
};
use mcp_receipt_releases::Copy;

use crate::{Error, Home, holding::codes_around};

type Items = BTreeSet<(String, Hash)>;

/// One release of a server, as far as it is accepted.
pub(crate) struct Accepted {
    pub(crate) digests: BTreeSet<Hash>,
    /// Each with the meaning of a definition. Items that may vary are left out.
    pub(crate) items: Items,
    /// The same for the items that may vary.
    pub(crate) varied_items: Items,
    pub(crate) variances: Vec<Variance>,
    /// The items that it showed in a form which nobody accepted.
    pub(crate) unaccepted: BTreeSet<String>,
}

/// A log, with what each server's code has shown in it.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) drift: Drift,
    /// By name and server digest.
    shown: BTreeMap<(String, Hash), Items>,
    /// The digest that each server's latest session started with.
    started: BTreeMap<String, Hash>,
    sessions: HashMap<u64, (String, Hash)>,
}

impl History {
    pub(crate) fn read(home: &Home, log: &Path) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut reader = home.read_series(log)?;
        reader.poll(|entry| _ = history.add(entry))?;
        history.drift = reader.drift().clone();
        Ok(history)
    }

    /// The release in `copy`, or without one the code that `name` last ran. None if that is not accepted.
    pub(crate) fn current(&self, name: &str, copy: Option<&Copy>) -> Option<Accepted> {
        let last = self.drift.servers().get(name)?.current;
        let Some(copy) = copy else {
            let mut accepted = self.accepted(name, last)?;
            // A remote server starts at its URL, and may end up where that redirects.
            let is_remote = self
                .drift
                .manifest(&last)
                .is_some_and(|own| own.is_remote());
            let started = self.started.get(name).filter(|_| is_remote);
            self.extend(&mut accepted, name, started.copied());
            return Some(accepted);
        };
        let mut digests = vec![copy.digest()];
        if codes_around(&self.drift, copy).contains(&last) {
            digests.push(last);
        }
        let mut accepted = digests.iter().find_map(|own| self.accepted(name, *own))?;
        self.extend(&mut accepted, name, digests);
        // These are the same release as its accepted code, even if no session has had them by themselves.
        accepted.digests.extend([copy.fetched(), copy.digest()]);
        Some(accepted)
    }

    /// The code with this digest. None if that is not accepted.
    pub(crate) fn accepted(&self, name: &str, digest: Hash) -> Option<Accepted> {
        let mut accepted = Accepted {
            digests: BTreeSet::new(),
            items: Items::new(),
            varied_items: Items::new(),
            variances: self.drift.variances(name),
            unaccepted: BTreeSet::new(),
        };
        self.extend(&mut accepted, name, [digest]);
        (!accepted.digests.is_empty()).then_some(accepted)
    }

    fn extend(&self, accepted: &mut Accepted, name: &str, digests: impl IntoIterator<Item = Hash>) {
        for digest in digests {
            if !self.drift.would_accept(name, &digest) {
                continue;
            }
            accepted.digests.insert(digest);
            accepted.items.extend(self.drift.reviewed_items(&digest));
            let shown = self.shown.get(&(name.to_owned(), digest));
            for (item, definition) in shown.into_iter().flatten() {
                match self.drift.accepted_meaning(name, item, *definition) {
                    Some(meaning) => accepted.items.insert((item.clone(), meaning)),
                    None => accepted.unaccepted.insert(item.clone()),
                };
            }
        }
        let varies = |item: &str| accepted.variances.iter().any(|own| own.item == item);
        let varied = accepted.items.iter().filter(|(item, _)| varies(item));
        accepted.varied_items.extend(varied.cloned());
        accepted.items.retain(|(item, _)| !varies(item));
    }

    fn add(&mut self, entry: &VerifiedEntry<'_>) -> Option<()> {
        let body = entry.body();
        match entry.kind() {
            Session::KIND => {
                let Session { name, server, .. } = body.decode()?;
                self.started.insert(name.clone(), server);
                self.sessions.insert(entry.seq(), (name, server));
            }
            Update::KIND => {
                let update: Update = body.decode()?;
                self.sessions.get_mut(&update.session)?.1 = update.server;
            }
            Surface::KIND => {
                let page: Surface = body.decode()?;
                let code = self.sessions.get(&page.session)?.clone();
                self.shown.entry(code).or_default().extend(page.items);
            }
            Close::KIND => _ = self.sessions.remove(&body.decode::<Close>()?.session),
            _ => {}
        }
        Some(())
    }
}
