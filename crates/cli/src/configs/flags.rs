//! The flags of `wrap`, as an entry has them.

/// What `install` is told, as opposed to what it works out or what someone added by hand.
const CHOSEN: [&str; 11] = [
    "--approver",
    "--confine",
    "--grant",
    "--keep-detached",
    "--keep-payloads",
    "--lock",
    "--log",
    "--notify",
    "--observe",
    "--on-drift",
    "--sync",
];
const SANDBOX: [&str; 2] = ["--observe", "--confine"];
const DETACHED: &str = "--keep-detached";
/// Their values may look like flags.
const WITH_ANY_VALUE: [&str; 2] = ["--name", "--notify"];

/// Each flag with its value, in order.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Flags(Vec<(String, Option<String>)>);

impl Flags {
    /// From the words between `wrap` and `--`.
    pub(crate) fn parse(words: &[String]) -> Self {
        let mut flags = Vec::new();
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if let Some((flag, value)) = word.split_once('=') {
                flags.push((flag.to_owned(), Some(value.to_owned())));
                continue;
            }
            let takes_any = WITH_ANY_VALUE.contains(&word.as_str());
            let value = words.next_if(|next| takes_any || !next.starts_with("--"));
            flags.push((word.clone(), value.cloned()));
        }
        Self(flags)
    }

    pub(super) fn words(&self) -> Vec<String> {
        let spell = |(flag, value): &(String, Option<String>)| match value {
            Some(value) if value.starts_with('-') => vec![format!("{flag}={value}")],
            _ => [flag].into_iter().chain(value).cloned().collect(),
        };
        self.0.iter().flat_map(spell).collect()
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|(own, _)| own == flag)
    }

    pub(crate) fn value(&self, flag: &str) -> Option<&str> {
        self.values(&[flag]).first().copied()
    }

    pub(crate) fn values(&self, flags: &[&str]) -> Vec<&str> {
        let given = self
            .0
            .iter()
            .filter(|(own, _)| flags.contains(&own.as_str()));
        given.filter_map(|(_, value)| value.as_deref()).collect()
    }

    pub(super) fn values_mut(&mut self, flags: &[&str]) -> impl Iterator<Item = &mut String> {
        let given = self
            .0
            .iter_mut()
            .filter(|(own, _)| flags.contains(&own.as_str()));
        given.filter_map(|(_, value)| value.as_mut())
    }

    /// Whether they keep unapproved code from starting.
    pub(crate) fn block(&self) -> bool {
        match self.value("--on-drift") {
            _ if self.has("--lock") => true,
            Some(action) => action != "record",
            None => self.has("--approver"),
        }
    }

    pub(super) fn push(&mut self, flag: &str, value: &str) {
        self.0.push((flag.to_owned(), Some(value.to_owned())));
    }

    pub(super) fn set(&mut self, flag: &str, value: &str) {
        self.overlay(&Self(vec![(flag.to_owned(), Some(value.to_owned()))]));
    }

    pub(super) fn remove(&mut self, flags: &[&str]) {
        self.0.retain(|(own, _)| !flags.contains(&own.as_str()));
    }

    pub(super) fn remove_chosen(&mut self) {
        self.remove(&CHOSEN);
    }

    /// A remote server has no process here.
    pub(super) fn remove_local(&mut self) {
        self.remove(&SANDBOX);
        self.remove(&[DETACHED]);
    }

    /// Those of `install`'s own that `other` lacks, or has with another value.
    pub(super) fn chosen_beyond(&self, other: &Self) -> Self {
        let mut own = self.clone();
        own.0
            .retain(|flag| CHOSEN.contains(&flag.0.as_str()) && !other.0.contains(flag));
        own
    }

    /// Whether `wrap` would refuse them, since a sandbox ends with all its processes.
    pub(super) fn detach_from_sandbox(&self) -> bool {
        self.has(DETACHED) && SANDBOX.iter().any(|flag| self.has(flag))
    }

    /// Each flag of `newer` takes the place of the same flag here.
    pub(super) fn overlay(&mut self, newer: &Self) {
        for same in newer.0.chunk_by(|(one, _), (other, _)| one == other) {
            let flag = same[0].0.as_str();
            let at = self.0.iter().position(|(own, _)| own == flag);
            self.remove(&[flag]);
            let at = at.unwrap_or(self.0.len());
            self.0.splice(at..at, same.iter().cloned());
        }
    }
}
