//! Puts a config's servers behind `wrap`, and brings those that are there already up to date.
//!
//! An entry that `install` wrapped before is unwrapped and wrapped anew, so that it comes out as a new one would.

use std::path::{Path, PathBuf};

use mcp_receipt_host::{
    Home, Lock,
    grant::{Grant, Policy, Term},
};
use mcp_receipt_text::{saved, shell_word};

use super::{
    Config, Outcome, State, absolute,
    binary::Binary,
    document::Document,
    edit::Edit,
    flags::Flags,
    names::{Candidate, Names},
    places::discover,
    portable,
    server::{PROGRAM, Server},
    subject::Subject,
    wrapping::{Invocation, Undo},
};
use crate::output::Failure;

/// What `install` was asked for.
pub(crate) struct Request {
    pub(crate) flags: Flags,
    /// Entries lose the flags that they have.
    pub(crate) resets: bool,
    /// What the flags name.
    pub(crate) lock: Option<Lock>,
    pub(crate) grant: Option<Policy>,
}

pub(crate) struct Wrapper {
    request: Request,
    program: Binary,
    binary: String,
    home: String,
    names: Names,
}

/// What is to become of one entry.
struct Rewrite {
    edits: Vec<Edit>,
    /// How to unwrap it afterwards, if `install` wraps it.
    undo: Option<Undo>,
    outcome: Outcome,
}

/// Why an entry is left as it is.
enum Skip {
    /// It could not work behind `wrap`.
    Obstacle(String),
    /// It could, but not as was asked. That fails the command.
    Shortfall(String),
}

impl Wrapper {
    /// `configs` are those to change, which may be others than hosts are known to have.
    pub(crate) fn new(home: &Home, request: Request, configs: &[PathBuf]) -> Result<Self, Failure> {
        let mut names = Names::load(home)?;
        let all = discover().into_iter().chain(configs.iter().cloned());
        let readable = all.filter_map(|path| Config::read(home, &path).ok());
        let mut in_use = Vec::from_iter(readable.flat_map(|config| config.names_in_use()));
        // Of `mail` and `mail-2`, the first stays.
        in_use.sort_by_key(|(name, ..)| name.len());
        for (name, key, subject) in in_use {
            names.learn(&name, &key, subject);
        }
        let program = Binary::find(home)?;
        Ok(Self {
            request,
            binary: absolute(program.path())?,
            program,
            home: absolute(home.folder())?,
            names,
        })
    }

    /// Copies this program to where the entries name it, if it came in a passing package. Returns that path if it did.
    pub(crate) fn keep_program(&self) -> Result<Option<&Path>, Failure> {
        Ok(self.program.put_in_place()?.then(|| self.program.path()))
    }

    pub(crate) fn remember_names(&self, home: &Home) -> Result<(), Failure> {
        self.names.save(home)
    }

    /// Fails if `wrap` would refuse the grant for this server.
    fn check_grant(&self, server: &Server, name: &str) -> Result<(), Skip> {
        let Some(grant) = &self.request.grant else {
            return Ok(());
        };
        let is_for_another = |terms: &[Term]| {
            terms.iter().any(|term| matches!(term, Term::Server(_)))
                && !terms.contains(&Term::Server(name.to_owned()))
        };
        if grant.blocks().any(|(_, terms)| is_for_another(terms)) {
            return Err(Skip::Shortfall(format!(
                "the grant is for another server than `{name}`; see --server"
            )));
        }
        if server.url().is_some() && !grant.sandboxed().is_empty() {
            return Err(Skip::Shortfall(
                "the grant needs a sandbox, which a remote server can't have".to_owned(),
            ));
        }
        Ok(())
    }
}

impl Config {
    /// Whether an entry, as it is planned, starts the program of `wrapper`.
    pub(crate) fn is_wrapped_by(&self, wrapper: &Wrapper) -> bool {
        let starts_it = |server: &Server| server.command_line().first() == Some(&wrapper.binary);
        self.servers()
            .is_ok_and(|servers| servers.iter().any(starts_it))
    }

    pub(crate) fn install(
        &mut self,
        wrapper: &mut Wrapper,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        let mut document = self.document()?;
        let servers = self.servers()?;
        self.is_shared = self.place.is_shared(&self.path);
        for server in servers.iter().filter(|server| is_wanted(server.key())) {
            match self.plan(server, &servers, wrapper) {
                Ok(rewrite) => self.apply(server, rewrite, &mut document),
                Err(Skip::Obstacle(why)) => self.outcomes.push(Outcome::skipped(server, &why)),
                Err(Skip::Shortfall(why)) => {
                    self.falls_short = true;
                    self.outcomes.push(Outcome::skipped(server, &why));
                }
            }
        }
        self.document().map(drop)
    }

    fn names_in_use(&self) -> Vec<(String, String, Subject)> {
        let named = |server: &Server| {
            let name = server.flags().value("--name")?.to_owned();
            Some((
                name,
                server.key().to_owned(),
                Subject::of(server, &self.place),
            ))
        };
        self.servers().iter().flatten().filter_map(named).collect()
    }

    fn plan(
        &mut self,
        server: &Server,
        all: &[Server],
        wrapper: &mut Wrapper,
    ) -> Result<Rewrite, Skip> {
        let unwrapping = match self.record.undo(&server.place) {
            _ if !server.is_wrapped() => Vec::new(),
            Some(undo) if !server.is_guest() && !server.has_outgrown(undo) => server.unwrap(undo),
            _ => return self.plan_flags_alone(server, wrapper),
        };
        let bare = server.after(&unwrapping);
        match bare.obstacle() {
            Some(why) if unwrapping.is_empty() => return Err(Skip::Obstacle(why.to_owned())),
            Some(why) => return Ok(self.plan_unwrapping(server, unwrapping, why)),
            None => {}
        }
        let candidate = Candidate::of(&bare, all, &self.place, &self.record);
        let name = self.name_for(server, &candidate, wrapper)?;
        wrapper.check_grant(&bare, &name)?;

        let mut invocation = Invocation {
            binary: wrapper.binary.clone(),
            flags: server.flags(),
        };
        invocation.flags.set("--name", &name);
        wrapper.request.apply_to(&mut invocation.flags)?;
        // A host may not pass on the variables by which the user's shell finds the home folder.
        invocation.flags.set("--home", &wrapper.home);
        let invocation = self.fit_to_share(invocation, server, wrapper)?;
        let (wrapping, undo) = bare.wrap(invocation, self.place.host, server);

        wrapper.names.learn(&name, server.key(), candidate.subject);
        self.record.note_name(&server.place, &name);
        let edits = [unwrapping, wrapping].concat();
        let note = self.note_on(server, &server.after(&edits), &name);
        Ok(Rewrite {
            edits,
            undo: Some(undo),
            outcome: Outcome::wrapped(server, Some(name), note),
        })
    }

    /// For an entry that is wrapped, and can't work so.
    fn plan_unwrapping(&mut self, server: &Server, edits: Vec<Edit>, why: &str) -> Rewrite {
        let lost = server.flags().chosen_beyond(&Flags::default()).words();
        let mut note = why.to_owned();
        if !lost.is_empty() {
            self.falls_short = true;
            note += &format!("; it now runs WITHOUT {}", lost.join(" "));
        }
        Rewrite {
            edits,
            undo: None,
            outcome: Outcome::of(server, State::Unwrapped, Some(note)),
        }
    }

    /// For an entry that someone else wrapped, or has edited past what can be undone.
    fn plan_flags_alone(&self, server: &Server, wrapper: &Wrapper) -> Result<Rewrite, Skip> {
        let mut invocation = Invocation {
            binary: server.command_line().swap_remove(0),
            flags: server.flags(),
        };
        wrapper.request.apply_to(&mut invocation.flags)?;
        if invocation.flags.has("--url") {
            invocation.flags.remove_local();
        }
        if server.has_lost_its_binary() {
            invocation.binary.clone_from(&wrapper.binary);
        } else if invocation.flags == server.flags() {
            return Err(Skip::Obstacle(WRAPPED_ALREADY.to_owned()));
        }
        let name = invocation.flags.value("--name").map(str::to_owned);
        if let Some(name) = &name {
            wrapper.check_grant(server, name)?;
        }
        let note = what_changes(&server.flags(), &invocation.flags);
        let edits = server.rewrap(&self.fit_to_share(invocation, server, wrapper)?);
        let by_hand = if server.is_guest() {
            "`serve` records it"
        } else {
            WRAPPED_ALREADY
        };
        Ok(Rewrite {
            edits: edits.ok_or(Skip::Shortfall(format!(
                "{by_hand}, WITHOUT THESE FLAGS; add them by hand"
            )))?,
            undo: self.record.undo(&server.place).cloned(),
            outcome: Outcome::wrapped(server, name, Some(note)),
        })
    }

    fn fit_to_share(
        &self,
        invocation: Invocation,
        server: &Server,
        wrapper: &Wrapper,
    ) -> Result<Invocation, Skip> {
        if !invocation.flags.has("--lock") {
            if !self.is_shared {
                return Ok(invocation);
            }
            portable::check_works_here(self.place.host, Path::new(&wrapper.binary))
                .map_err(Skip::Obstacle)?;
        }
        invocation
            .for_committing(server, &self.place)
            .map_err(Skip::Shortfall)
    }

    /// An entry keeps its name, since under a new one an upgrade would be no drift. It gives that up
    /// only for the name that the same server has elsewhere.
    fn name_for(
        &self,
        server: &Server,
        entry: &Candidate<'_>,
        wrapper: &Wrapper,
    ) -> Result<String, Skip> {
        let flags = server.flags();
        let recorded = self.record.name(&server.place);
        let present = flags.value("--name").or(recorded);
        // A lock and a held copy go by the name. So may a grant, and whoever changed it by hand.
        let is_bound = present != recorded
            || flags.value("--grant").is_some_and(may_name_a_server)
            || flags.has("--lock")
            || flags.value("--on-drift") == Some("hold");
        let name = match present {
            Some(name) if is_bound => name.to_owned(),
            Some(name) => wrapper.names.find(entry).unwrap_or(name).to_owned(),
            None => wrapper.names.choose(entry),
        };
        let Some(lock) = &wrapper.request.lock else {
            return Ok(name);
        };
        let mut names = present.into_iter().chain([entry.key, &name]);
        let locked = names.find(|name| lock.names().any(|own| own == *name));
        let lacking = "the lock lacks it; start it once without --lock, and lock it";
        locked
            .map(str::to_owned)
            .ok_or(Skip::Shortfall(lacking.to_owned()))
    }

    fn note_on(&self, server: &Server, after: &Server, name: &str) -> Option<String> {
        let mut notes = Vec::new();
        if server.is_wrapped() {
            notes.push(what_changes(&server.flags(), &after.flags()));
        } else if server.may_need_login() {
            notes.push(format!(
                "if it needs a login, run `mcp-receipt login {}`",
                shell_word(name)
            ));
        }
        if self.is_shared {
            notes.push(format!(
                "whoever shares this file needs `{PROGRAM}` on their PATH"
            ));
        }
        (!notes.is_empty()).then(|| notes.join("; "))
    }

    fn apply(&mut self, server: &Server, rewrite: Rewrite, document: &mut Document) {
        if server.after(&rewrite.edits).entry == server.entry {
            return self
                .outcomes
                .push(Outcome::skipped(server, WRAPPED_ALREADY));
        }
        for edit in &rewrite.edits {
            document.apply(&server.place, edit);
        }
        self.after = document.text();
        self.record.note_undo(&server.place, rewrite.undo);
        self.outcomes.push(rewrite.outcome);
    }
}

const WRAPPED_ALREADY: &str = "it is wrapped already";

impl Request {
    fn apply_to(&self, flags: &mut Flags) -> Result<(), Skip> {
        if self.resets {
            flags.remove_chosen();
        }
        flags.overlay(&self.flags);
        if flags.detach_from_sandbox() {
            return Err(Skip::Shortfall(
                "it would have both a sandbox and --keep-detached; add --reset, and give all the flags that it is to have".to_owned(),
            ));
        }
        Ok(())
    }
}

fn what_changes(before: &Flags, after: &Flags) -> String {
    let mut text = "updated".to_owned();
    for (verb, flags) in [
        ("gets", after.chosen_beyond(before)),
        ("loses", before.chosen_beyond(after)),
    ] {
        let words = flags.words();
        if !words.is_empty() {
            text += &format!(", {verb} {}", words.join(" "));
        }
    }
    text
}

fn may_name_a_server(grant: &str) -> bool {
    let text = saved::grant(Path::new(grant)).unwrap_or_default();
    let Ok(grant) = text.parse::<Grant>() else {
        return true;
    };
    let mut terms = grant.policy().blocks().flat_map(|(_, terms)| terms);
    terms.any(|term| matches!(term, Term::Server(_)))
}
