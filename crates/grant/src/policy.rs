//! The decision function. A request needs every block's consent, so a further block can only take away.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use mcp_receipt_core::{
    Hash,
    body::{GrantBlock, GrantRecord},
};

use crate::{
    Argument, Decision, Denial, Error, Kind, Situation, Term, Use, argument::Choice, place,
};

pub(crate) const MAX_BLOCKS: usize = 32;

/// A grant without its secret: all that deciding needs, and what a log records.
#[derive(Clone, Debug)]
pub struct Policy {
    record: GrantRecord,
    blocks: Vec<Block>,
    /// The marks of all blocks together, so that none can take one away.
    tainting: GlobSet,
    clean_only: GlobSet,
}

#[derive(Clone, Debug)]
struct Block {
    id: Hash,
    terms: Vec<Term>,
    /// What it leaves of each kind. A kind that is missing stays as the blocks before left it.
    granted: BTreeMap<Kind, GlobSet>,
    choices: Vec<Choice>,
}

impl Policy {
    /// Reads a grant as a `session` entry records it.
    pub fn from_record(record: GrantRecord) -> Result<Self, Error> {
        match record.blocks.len() {
            0 => return Err(Error::Malformed),
            1..=MAX_BLOCKS => {}
            _ => return Err(Error::TooLarge),
        }
        let blocks = record
            .blocks
            .iter()
            .enumerate()
            .map(|(at, block)| Block::read(block, at == 0));
        let blocks: Vec<Block> = blocks.collect::<Result<_, _>>()?;
        let mut tainting = Vec::new();
        let mut clean_only = Vec::new();
        for term in blocks.iter().flat_map(|block| &block.terms) {
            match term {
                Term::Taints(glob) => tainting.push(glob.clone()),
                Term::CleanOnly(glob) => clean_only.push(glob.clone()),
                _ => {}
            }
        }
        Ok(Self {
            // A server that ignores case must not be reached around a mark.
            tainting: compile(&tainting, Case::Ignored)?,
            clean_only: compile(&clean_only, Case::Ignored)?,
            blocks,
            record,
        })
    }

    /// The grant as a `session` entry records it.
    pub fn record(&self) -> &GrantRecord {
        &self.record
    }

    /// The ID of the last block, which stands for this grant and all that is narrowed from it.
    pub fn id(&self) -> Hash {
        self.blocks.last().map(|block| block.id).unwrap_or_default()
    }

    /// Each block's ID and terms, the issuer's first.
    pub fn blocks(&self) -> impl Iterator<Item = (Hash, &[Term])> {
        self.blocks
            .iter()
            .map(|block| (block.id, block.terms.as_slice()))
    }

    /// When it ends, in microseconds since 1970.
    pub fn expires(&self) -> Option<u64> {
        self.blocks.iter().filter_map(Block::expires).min()
    }

    /// Whether the grant allows `request` in this situation, if the host names no principal.
    pub fn decide(&self, request: &Use<'_>, now: &Situation<'_>) -> Decision {
        self.decide_for(None, request, now)
    }

    /// Whether the grant allows `request` in this situation, when it is made for `principal`.
    pub fn decide_for(
        &self,
        principal: Option<&str>,
        request: &Use<'_>,
        now: &Situation<'_>,
    ) -> Decision {
        let lapse = self.blocks.iter().find_map(|block| block.lapse(now));
        if let Some(denial) = lapse
            && !matches!(request, Use::Cancellation(_))
        {
            return Decision::Denied(denial);
        }
        let named = |kind, name| demand(self.names(kind, name), Denial::Ungranted(kind));
        match *request {
            Use::Any => Decision::Allowed,
            Use::Tool { name, arguments } => {
                let bounds = self
                    .blocks
                    .iter()
                    .map(|block| block.decide_call(name, arguments, now));
                // Taint comes last, so that clearing it is advised only where that helps.
                let taint = self.decide_taint(name, principal, now);
                let granted = named(Kind::Tools, name);
                Decision::all([granted].into_iter().chain(bounds).chain([taint]))
            }
            Use::Prompt(name) => named(Kind::Prompts, name),
            Use::Resource(Some(uri)) => named(Kind::Resources, uri),
            Use::Resource(None) => {
                Decision::all(self.blocks.iter().map(Block::decide_any_resource))
            }
            Use::Sampling => named(Kind::Sampling, ""),
            Use::Elicitation => named(Kind::Elicitation, ""),
            Use::Method(name) => named(Kind::Methods, name),
            Use::Task(task) | Use::Cancellation(task) => demand(
                now.used.started(&task, &self.id(), now.server),
                Denial::Task,
            ),
        }
    }

    /// Whether every block lets the tool, prompt, resource or method `name` be: what a list may show.
    pub fn names(&self, kind: Kind, name: &str) -> bool {
        let climbs = kind == Kind::Resources && place::climbs(name);
        self.blocks
            .iter()
            .all(|block| match block.granted.get(&kind) {
                None => true,
                Some(globs) => globs.is_match(name) && (!climbs || block.has_every_resource()),
            })
    }

    /// Whether the results of this tool are untrusted content.
    pub fn taints(&self, tool: &str) -> bool {
        restricts(&self.tainting, tool)
    }

    /// Whether it says that of any tools.
    pub fn has_tainting_tools(&self) -> bool {
        !self.tainting.is_empty()
    }

    /// Whether this tool is refused after untrusted content.
    pub fn is_clean_only(&self, tool: &str) -> bool {
        restricts(&self.clean_only, tool)
    }

    /// The globs of its marks that match none of `tools`, and so protect nothing.
    pub fn idle_marks(&self, tools: &[&str]) -> Vec<&str> {
        let is_idle = |glob: &&String| {
            let globs = compile(std::slice::from_ref(glob), Case::Ignored);
            globs.is_ok_and(|globs| !tools.iter().any(|tool| globs.is_match(tool)))
        };
        let terms = self.blocks.iter().flat_map(|block| &block.terms);
        let marks = terms.filter_map(|term| match term {
            Term::Taints(glob) | Term::CleanOnly(glob) => Some(glob),
            _ => None,
        });
        marks.filter(is_idle).map(String::as_str).collect()
    }

    /// For each bound on this tool: the arguments, one of which a call must have.
    pub fn bounded_arguments<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a [String]> {
        let choices = self
            .blocks
            .iter()
            .flat_map(move |block| block.choices_for(tool));
        choices.map(|choice| choice.names.as_slice())
    }

    /// Each bound on arguments: the glob of its tools, and what it asks in words.
    pub fn describe_bounds(&self) -> impl Iterator<Item = (&str, String)> {
        let choices = self.blocks.iter().flat_map(|block| &block.choices);
        choices.map(|choice| (choice.glob.as_str(), choice.describe()))
    }

    /// The kinds that it speaks of and that only a sandbox can enforce.
    pub fn sandboxed(&self) -> Vec<Kind> {
        let speaks_of = |kind: Kind| {
            self.blocks
                .iter()
                .flat_map(|block| &block.terms)
                .any(|term| {
                    *term == Term::Without(kind)
                        || term.grants().is_some_and(|(own, _)| own == kind)
                })
        };
        Kind::ALL
            .iter()
            .copied()
            .filter(|kind| kind.needs_sandbox() && speaks_of(*kind))
            .collect()
    }

    fn decide_taint(&self, tool: &str, principal: Option<&str>, now: &Situation<'_>) -> Decision {
        match now.used.taints().of_call(principal) {
            Some(cause) if self.is_clean_only(tool) => {
                Decision::Denied(Denial::Tainted(Box::new(cause.clone())))
            }
            _ => Decision::Allowed,
        }
    }
}

impl Block {
    fn read(block: &GrantBlock, is_first: bool) -> Result<Self, Error> {
        let terms: Vec<Term> = block
            .facts
            .iter()
            .map(|fact| Term::from_fact(fact))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            id: block.id,
            granted: granted_globs(&terms, is_first)?,
            choices: argument_choices(&terms)?,
            terms,
        })
    }

    fn expires(&self) -> Option<u64> {
        self.terms
            .iter()
            .filter_map(|term| {
                if let Term::Expires(end) = term {
                    Some(*end)
                } else {
                    None
                }
            })
            .min()
    }

    /// Why it allows nothing at all now.
    fn lapse(&self, now: &Situation<'_>) -> Option<Denial> {
        let mut servers = Vec::new();
        let mut digests = Vec::new();
        for term in &self.terms {
            match term {
                Term::Server(name) => servers.push(name.as_str()),
                Term::Digest(digest) => digests.push(*digest),
                _ => {}
            }
        }
        if now.used.is_revoked(&self.id) {
            Some(Denial::Revoked)
        } else if self.expires().is_some_and(|end| now.time >= end) {
            Some(Denial::Expired)
        } else if !servers.is_empty() && !servers.contains(&now.server) {
            Some(Denial::Server(
                servers.into_iter().map(str::to_owned).collect(),
            ))
        } else {
            (!digests.is_empty() && !digests.contains(&now.digest)).then_some(Denial::Digest)
        }
    }

    fn decide_call(
        &self,
        tool: &str,
        arguments: Option<&dyn Fn(&str) -> Argument>,
        now: &Situation<'_>,
    ) -> Decision {
        let limits = self.terms.iter().map(|term| match *term {
            Term::Calls(limit) => demand(now.used.calls(&self.id) < limit, Denial::Spent(limit)),
            _ => Decision::Allowed,
        });
        let bounds = self.choices_for(tool).map(|choice| match arguments {
            None => Decision::Undecidable,
            Some(arguments) if choice.holds(arguments) => Decision::Allowed,
            Some(_) => Decision::Denied(Denial::Argument(choice.describe())),
        });
        Decision::all(limits.chain(bounds))
    }

    fn decide_any_resource(&self) -> Decision {
        match self.granted.get(&Kind::Resources) {
            Some(globs) if globs.is_empty() => Decision::Denied(Denial::Ungranted(Kind::Resources)),
            Some(_) if !self.has_every_resource() => Decision::Undecidable,
            _ => Decision::Allowed,
        }
    }

    fn has_every_resource(&self) -> bool {
        self.terms
            .iter()
            .any(|term| matches!(term, Term::Resource(glob) if glob == "*"))
    }

    fn choices_for<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a Choice> {
        self.choices
            .iter()
            .filter(move |choice| restricts(&choice.tools, tool))
    }
}

/// What a block leaves of each kind. Only the first block denies the kinds that it doesn't mention.
fn granted_globs(terms: &[Term], is_first: bool) -> Result<BTreeMap<Kind, GlobSet>, Error> {
    let mut granted = BTreeMap::new();
    for &kind in Kind::ALL.iter().filter(|kind| !kind.needs_sandbox()) {
        let globs = globs_of(terms, kind);
        if terms.contains(&Term::Without(kind)) {
            granted.insert(kind, GlobSet::empty());
        } else if is_first || !globs.is_empty() {
            granted.insert(kind, compile(&globs, Case::Sensitive)?);
        }
    }
    Ok(granted)
}

fn globs_of(terms: &[Term], kind: Kind) -> Vec<String> {
    terms
        .iter()
        .filter_map(Term::grants)
        .filter(|(own, _)| *own == kind)
        .map(|(_, name)| match kind {
            Kind::Sampling | Kind::Elicitation => "*".to_owned(),
            Kind::Methods => Term::glob_of(name),
            _ => name.to_owned(),
        })
        .collect()
}

/// Groups a block's bounds by their tools and names.
fn argument_choices(terms: &[Term]) -> Result<Vec<Choice>, Error> {
    let mut bounds = Vec::new();
    for term in terms {
        if let Term::Argument(bound) = term {
            bounds.push(bound.clone());
        }
    }
    bounds.sort();
    let mut choices = Vec::new();
    for same in bounds.chunk_by(|a, b| a.tool == b.tool && a.names == b.names) {
        let glob = same[0].tool.clone();
        choices.push(Choice {
            // A server that ignores case must not be reached around a bound.
            tools: compile(std::slice::from_ref(&glob), Case::Ignored)?,
            glob,
            names: same[0].names.clone(),
            bounds: same.to_vec(),
        });
    }
    Ok(choices)
}

fn demand(holds: bool, otherwise: Denial) -> Decision {
    if holds {
        Decision::Allowed
    } else {
        Decision::Denied(otherwise)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Sensitive,
    Ignored,
}

fn compile(globs: &[String], case: Case) -> Result<GlobSet, Error> {
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        let built = GlobBuilder::new(glob)
            .backslash_escape(true)
            .empty_alternates(true)
            .case_insensitive(case == Case::Ignored)
            .build();
        set.add(built.map_err(|error| Error::term(glob, error.kind()))?);
    }
    set.build()
        .map_err(|error| Error::term(&globs.join(" "), error.kind()))
}

/// Whether a mark or a bound is on `tool`. FastMCP also runs a tool as `__`, 12 hex digits, `_` and its name.
fn restricts(globs: &GlobSet, tool: &str) -> bool {
    let is_hash =
        |text: &str| text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let alias = tool
        .strip_prefix("__")
        .and_then(|rest| rest.split_once('_'));
    globs.is_match(tool) || alias.is_some_and(|(hash, name)| is_hash(hash) && globs.is_match(name))
}
