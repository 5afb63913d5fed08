use std::io::{BufReader, Read, Seek};

use super::{
    MAGIC, SIEVED, WHOLE,
    item::{Head, Items, Sort, Stop},
};
use crate::{
    Disclosure, Ending, Fault, Form, Hash, Held, Problem, ReadError, ReadOptions, Report, State,
    Trust, Value, VerifiedEntry, Verifier,
    cbor::Cursor,
    chain::Scanned,
    context::{self, is_context},
    read::{Comparison, Observed},
    record::Record,
    tally::Tally,
    tree::ProofError,
    verdict::{Reading, TreeHead, judge},
};

/// No entry has more commitments.
const MAX_DISCLOSURES: usize = 2;

/// Gets each entry of a bundle, with the messages that are disclosed for it.
pub type Visitor<'a> = &'a mut dyn FnMut(&VerifiedEntry<'_>, &[Disclosure]);

/// Verifies a bundle, in memory that doesn't grow with the number of calls. A bundle holds as a
/// whole or not at all; if it holds, a second pass gives its entries to `visit`.
pub fn verify(
    source: impl Read + Seek,
    trust: &Trust,
    options: &ReadOptions,
    visit: Option<Visitor<'_>>,
) -> Result<Report, ReadError> {
    Verifier::new(trust, options).bundle(source, visit)
}

impl Verifier<'_> {
    /// Verifies a bundle, as [`bundle::verify`](verify) does.
    pub fn bundle(
        &self,
        mut source: impl Read + Seek,
        visit: Option<Visitor<'_>>,
    ) -> Result<Report, ReadError> {
        let report = judge(read(&mut source, self, &mut |_, _| {})?, self)?;
        match visit {
            Some(visit) if report.problem.is_none() => {
                source.rewind()?;
                judge(read(source, self, visit)?, self)
            }
            _ => Ok(report),
        }
    }
}

fn read<'a>(
    source: impl Read,
    verifier: &'a Verifier<'_>,
    visit: Visitor<'_>,
) -> Result<Reading<'a>, ReadError> {
    let mut items = Items::new(BufReader::with_capacity(1 << 16, source));
    let held = verifier.all_held();
    let (form, seq, stop) = match head(&mut items) {
        Ok(head) => {
            let mut reader = Reader::new(&head, verifier, &held);
            match reader.read(&mut items, visit) {
                Ok(()) => return Ok(reader.into_reading()),
                Err(stop) => (head.form(), reader.state.entries(), stop),
            }
        }
        Err(stop) => (Form::Selection, 0, stop),
    };
    match stop {
        Stop::Io(error) => Err(error.into()),
        Stop::Version(version) | Stop::Fault(Fault::Version(version)) => {
            Err(ReadError::Version(version))
        }
        Stop::Fault(fault) => Ok(Reading::refuted(
            form,
            Problem::new(seq, items.offset, fault),
            verifier,
        )),
    }
}

fn head(items: &mut Items<impl Read>) -> Result<Head, Stop> {
    const HEAD: Fault = Fault::Part("head");
    let magic = items.exactly(MAGIC.len() as u64)?;
    let (_, bytes) = items
        .next()?
        .filter(|(sort, _)| magic == MAGIC && *sort == Sort::Head)
        .ok_or(HEAD)?;
    let mut cursor = Cursor::new(&bytes);
    cursor
        .value(0)
        .ok()
        .filter(|()| cursor.position() == bytes.len())
        .ok_or(HEAD)?;
    let value = Value::checked(&bytes);
    match value.get("version").and_then(Value::uint).ok_or(HEAD)? {
        WHOLE | SIEVED => {}
        other => return Err(Stop::Version(other)),
    }
    let is_sound = |head: &Head| {
        head.range
            .is_none_or(|(first, last)| first <= last && last < head.note.size())
    };
    Ok(value.decode().filter(is_sound).ok_or(HEAD)?)
}

/// `'a` outlives the reader, in its [`Reading`]; `'h` need not.
struct Reader<'a, 'h> {
    head: &'h Head,
    state: State,
    every_signature: bool,
    tally: Tally<'a>,
    comparison: Comparison<'h>,
    after_gap: bool,
    /// The running hash of the context entries that are not given as repeats.
    context: Hash,
}

impl<'a, 'h> Reader<'a, 'h> {
    fn new(head: &'h Head, verifier: &'a Verifier<'_>, held: &'h [Held]) -> Self {
        let state = verifier.first_state(head.form());
        Self {
            head,
            comparison: Comparison::new(held, &state.chain),
            state,
            every_signature: verifier.options().every_signature,
            tally: Tally::new(head.form(), verifier.options(), Some(&head.note)),
            after_gap: false,
            context: Hash::default(),
        }
    }

    fn read(&mut self, items: &mut Items<impl Read>, visit: Visitor<'_>) -> Result<(), Stop> {
        let mut disclosed = Vec::new();
        while let Some((sort, mut bytes)) = items.next()? {
            if self.state.entries() == self.head.note.size() {
                return Err(ProofError::Length.into());
            }
            match (sort, bytes.first_chunk().copied()) {
                (Sort::Repeat, _) if !self.may_have_repeat() => {
                    return Err(Fault::Part("order of items").into());
                }
                (Sort::Entry | Sort::Repeat, _) => {
                    let entry = self.entry(&bytes, &disclosed, items.offset)?;
                    if sort == Sort::Entry && is_context(entry.kind()) {
                        self.context = context::extended(&self.context, &entry.leaf);
                    }
                    visit(&entry, &std::mem::take(&mut disclosed));
                }
                (Sort::Subtree, _) if disclosed.is_empty() => self.subtree(&bytes)?,
                (Sort::Disclosure, Some(salt)) if disclosed.len() < MAX_DISCLOSURES => {
                    bytes.drain(..32);
                    disclosed.push(Disclosure {
                        salt,
                        message: bytes,
                    });
                }
                _ => return Err(Fault::Part("order of items").into()),
            }
            self.comparison.observe(&self.state.chain);
        }
        Ok(self.check_tree()?)
    }

    fn may_have_repeat(&self) -> bool {
        let first = self.head.range.map_or(0, |(first, _)| first);
        self.head.version == SIEVED && self.state.entries() < first
    }

    /// Holds the tree that the items gave against the bundle's own checkpoint, and the held ones.
    fn check_tree(&self) -> Result<(), Fault> {
        let chain = &self.state.chain;
        if chain.tree.size() < self.head.note.size() {
            return Err(Fault::Short);
        }
        if chain.tree.root() != self.head.note.root() {
            return Err(ProofError::Root.into());
        }
        // By the last key alone, so that any trusted key in the succession is that key or handed over to it.
        chain.check_note(&self.head.note)?;
        if let Some(fault) = self.comparison.unmet(chain) {
            return Err(fault);
        }
        match self.comparison.conclude(chain, Ending::Complete) {
            Ending::Damaged(problem) => Err(problem.fault),
            _ => Ok(()),
        }
    }

    fn into_reading(self) -> Reading<'a> {
        let checkpoint = Some(self.head.note.clone());
        Reading {
            tree: TreeHead {
                checkpoint,
                ..TreeHead::of(&self.state.chain)
            },
            tally: self.tally,
            taints: self.state.grants().taints().clone(),
            drift: self.state.drift,
            problem: None,
            unfinished_bytes: 0,
        }
    }

    fn entry<'b>(
        &mut self,
        bytes: &'b [u8],
        disclosed: &[Disclosure],
        offset: u64,
    ) -> Result<VerifiedEntry<'b>, Fault> {
        let scanned = Scanned::whole(bytes)?;
        let Scanned { entry, leaf, .. } = scanned;
        let verified = VerifiedEntry {
            entry,
            leaf,
            offset,
        };
        let opens = |commitment: Hash| verified.commitments().any(|(_, own)| own == commitment);
        if !disclosed.iter().map(Disclosure::commitment).all(opens) {
            return Err(Fault::Payload);
        }
        let key = self.state.key();
        if self.every_signature && key.is_some_and(|key| !entry.is_signed_by(key)) {
            return Err(Fault::Signature);
        }
        let record = Record::read(&entry);
        if self.head.range.is_some_and(|(first, _)| first == entry.seq) {
            self.begin_range(&record, entry.body)?;
        }
        if std::mem::take(&mut self.after_gap) {
            self.state.chain.last.leaf = Hash::from_slice(entry.prev).unwrap_or_default();
        }
        self.state.chain.link(&scanned)?;
        let flaw = self.state.observe(entry.place(), &record);
        self.tally.add(Observed {
            entry: &verified,
            record: &record,
            flaw,
        });
        Ok(verified)
    }

    /// A range starts at the genesis, or at a checkpoint that says which entries before it are needed.
    fn begin_range(&mut self, first: &Record<'_>, body: Value<'_>) -> Result<(), Fault> {
        let is_sieved = self.head.version == SIEVED;
        let field = if is_sieved {
            context::NEWS
        } else {
            context::ALL
        };
        match (first, body.get(field)) {
            (Record::Genesis { .. }, _) => {}
            (Record::Checkpoint(_), None) if !is_sieved => self.tally.doubt_context(),
            (Record::Checkpoint(_), stated) => {
                if stated.and_then(Value::hash) != Some(self.context) {
                    return Err(Fault::Context);
                }
            }
            _ => return Err(Fault::Part("range")),
        }
        Ok(())
    }

    fn subtree(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let head = self.head;
        let tree = &mut self.state.chain.tree;
        let size = head.note.size();
        let parts = bytes
            .split_first()
            .and_then(|(height, root)| Some((*height, Hash::from_slice(root)?)));
        let (height, root) = parts
            .filter(|(height, _)| *height < 64)
            .ok_or(Fault::Part("hash"))?;
        let start = tree.size();
        let count = 1u64 << height;
        if start == 0 {
            return Err(Fault::NoGenesis);
        } else if !start.is_multiple_of(count) || count > size - start {
            return Err(ProofError::Range.into());
        } else if head
            .range
            .is_some_and(|(first, last)| start <= last && start + count > first)
        {
            return Err(Fault::Gap);
        }
        tree.push_subtree(height, root);
        self.after_gap = true;
        Ok(())
    }
}
