use std::io::{BufReader, Read, Seek};

use super::{
    MAGIC, VERSION,
    item::{Head, Items, Sort, Stop},
};
use crate::{
    Disclosure, Ending, Fault, Form, Hash, Period, Problem, ReadError, ReadOptions, Report, State,
    Trust, Value, VerifiedEntry,
    body::{CHECKPOINT, GENESIS},
    cbor::Cursor,
    chain::Scanned,
    read::Comparison,
    tree::ProofError,
    verify::Examiner,
};

/// No entry has more commitments.
const MAX_DISCLOSURES: usize = 2;

/// Gets each entry of a bundle, with the messages that are disclosed for it.
pub type Visitor<'a> = &'a mut dyn FnMut(&VerifiedEntry<'_>, &[Disclosure]);

/// Verifies a bundle, in memory that doesn't grow with the number of calls. A bundle holds as a
/// whole or not at all; if it holds, a second pass gives its entries to `visit`.
pub fn verify(
    mut source: impl Read + Seek,
    trust: &Trust,
    options: &ReadOptions,
    visit: Option<Visitor<'_>>,
) -> Result<Report, ReadError> {
    let report = pass(&mut source, trust, options, &mut |_, _| {})?;
    let Some(visit) = visit.filter(|_| report.problem.is_none()) else { return Ok(report) };
    source.rewind()?;
    pass(source, trust, options, visit)
}

fn pass(
    source: impl Read,
    trust: &Trust,
    options: &ReadOptions,
    visit: Visitor<'_>,
) -> Result<Report, ReadError> {
    let (mut items, mut state) =
        (Items::new(BufReader::with_capacity(1 << 16, source)), State::default());
    let mut form = Form::Selection;
    let read = head(&mut items).and_then(|head| {
        if let Some((first, last)) = head.range {
            form = Form::Range { first, last, whole_context: true };
        }
        Reader::new(&mut state, form, options).read(&mut items, &head, trust, visit)
    });
    match read {
        Ok((report, covered)) if report.problem.is_some() || covers(covered, &report, options) => {
            Ok(report)
        }
        Ok(_) => Err(ReadError::Period),
        Err(Stop::Io(error)) => Err(error.into()),
        Err(Stop::Version(version) | Stop::Fault(Fault::Version(version))) => {
            Err(ReadError::Version(version))
        }
        Err(Stop::Fault(fault)) => {
            Ok(Report::refuted(form, Problem { seq: state.entries(), offset: items.offset, fault }))
        }
    }
}

/// Whether each end that is asked for lies strictly inside what a range spans. One that ends with
/// its tree must at least reach the period.
fn covers(range: Option<Period>, report: &Report, options: &ReadOptions) -> bool {
    let (Some(range), asked) = (range, options.period) else { return !options.needs_all_calls() };
    report.times.map(|(_, last)| last) >= asked.since
        && range.since.zip(asked.since).is_none_or(|(first, since)| first < since)
        && range.until.zip(asked.until).is_none_or(|(last, until)| last > until)
}

fn head(items: &mut Items<impl Read>) -> Result<Head, Stop> {
    const HEAD: Fault = Fault::Part("head");
    let magic = items.exactly(MAGIC.len() as u64)?;
    let (_, bytes) =
        items.next()?.filter(|(sort, _)| magic == MAGIC && *sort == Sort::Head).ok_or(HEAD)?;
    let mut cursor = Cursor::new(&bytes);
    cursor.value(0).ok().filter(|()| cursor.position() == bytes.len()).ok_or(HEAD)?;
    let value = Value::checked(&bytes);
    match value.get("version").and_then(Value::uint).ok_or(HEAD)? {
        VERSION => {}
        other => return Err(Stop::Version(other)),
    }
    let is_sound = |head: &Head| {
        head.range.is_none_or(|(first, last)| first <= last && last < head.note.size())
    };
    Ok(value.decode().filter(is_sound).ok_or(HEAD)?)
}

struct Reader<'a> {
    state: &'a mut State,
    options: &'a ReadOptions,
    examiner: Examiner<'a>,
    comparison: Comparison<'a>,
    /// The times of the range's first and last entry, unless the log starts or ends there.
    spanned: Period,
    after_gap: bool,
}

impl<'a> Reader<'a> {
    fn new(state: &'a mut State, form: Form, options: &'a ReadOptions) -> Self {
        state.drift.scope = form.scope(options.period);
        Self {
            comparison: Comparison::new(&options.held, &state.chain),
            examiner: Examiner::new(form, options),
            state,
            options,
            spanned: Period::default(),
            after_gap: false,
        }
    }

    fn read(
        mut self,
        items: &mut Items<impl Read>,
        head: &Head,
        trust: &Trust,
        visit: Visitor<'_>,
    ) -> Result<(Report, Option<Period>), Stop> {
        let mut disclosed = Vec::new();
        while let Some((sort, mut bytes)) = items.next()? {
            match (sort, bytes.first_chunk().copied()) {
                _ if self.state.entries() == head.note.size() => {
                    return Err(ProofError::Length.into());
                }
                (Sort::Entry, _) => {
                    let entry = self.entry(&bytes, &disclosed, head, items.offset)?;
                    visit(&entry, &std::mem::take(&mut disclosed));
                }
                (Sort::Subtree, _) if disclosed.is_empty() => self.subtree(&bytes, head)?,
                (Sort::Disclosure, Some(salt)) if disclosed.len() < MAX_DISCLOSURES => {
                    bytes.drain(..32);
                    disclosed.push(Disclosure { salt, message: bytes });
                }
                _ => return Err(Fault::Part("order of items").into()),
            }
            self.comparison.observe(&self.state.chain);
        }
        let chain = &mut self.state.chain;
        if chain.tree.size() < head.note.size() {
            return Err(Fault::Short.into());
        } else if chain.tree.root() != head.note.root() {
            return Err(ProofError::Root.into());
        }
        // By the last key alone, so that any trusted key in the succession is that key or handed over to it.
        chain.check_note(&head.note)?;
        self.comparison.unmet(chain).map_or(Ok(()), Err)?;
        if let Ending::Damaged(problem) = self.comparison.conclude(chain, Ending::Complete) {
            return Err(problem.fault.into());
        }
        chain.checkpoint = Some(head.note.clone());
        let (basis, drift) =
            (Report::of_chain(chain, trust, &[]), std::mem::take(&mut self.state.drift));
        Ok((self.examiner.conclude(basis, drift, trust), head.range.map(|_| self.spanned)))
    }

    fn entry<'b>(
        &mut self,
        bytes: &'b [u8],
        disclosed: &[Disclosure],
        head: &Head,
        offset: u64,
    ) -> Result<VerifiedEntry<'b>, Fault> {
        let scanned = Scanned::whole(bytes)?;
        let (Scanned { entry, leaf }, chain) = (scanned, &mut self.state.chain);
        let verified = VerifiedEntry { entry, leaf, offset };
        let opens = |commitment: Hash| verified.commitments().any(|(_, own)| own == commitment);
        if !disclosed.iter().map(Disclosure::commitment).all(opens) {
            return Err(Fault::Payload);
        }
        if self.options.every_signature
            && chain.keys.last().is_some_and(|key| !entry.is_signed_by(key))
        {
            return Err(Fault::Signature);
        }
        if let Some((first, last)) = head.range {
            if entry.seq == first && entry.kind != GENESIS {
                match (entry.kind, chain.context.is_stated_by(entry.body)) {
                    (CHECKPOINT, Some(true)) => {}
                    (CHECKPOINT, Some(false)) => return Err(Fault::Context),
                    (CHECKPOINT, None) => self.examiner.doubt_context(),
                    _ => return Err(Fault::Part("range")),
                }
                self.spanned.since = Some(entry.time);
            }
            if entry.seq == last && last + 1 < head.note.size() {
                self.spanned.until = Some(entry.time);
            }
        }
        if std::mem::take(&mut self.after_gap) {
            chain.last.leaf = Hash::from_slice(entry.prev).unwrap_or_default();
        }
        chain.link(&scanned)?;
        self.state.observe(&entry);
        self.examiner.add(&verified);
        Ok(verified)
    }

    fn subtree(&mut self, bytes: &[u8], head: &Head) -> Result<(), Fault> {
        let (tree, size) = (&mut self.state.chain.tree, head.note.size());
        let parts =
            bytes.split_first().and_then(|(height, root)| Some((*height, Hash::from_slice(root)?)));
        let (height, root) = parts.filter(|(height, _)| *height < 64).ok_or(Fault::Part("hash"))?;
        let (start, count) = (tree.size(), 1u64 << height);
        if start == 0 {
            return Err(Fault::NoGenesis);
        } else if !start.is_multiple_of(count) || count > size - start {
            return Err(ProofError::Range.into());
        } else if head.range.is_some_and(|(first, last)| start <= last && start + count > first) {
            return Err(Fault::Gap);
        }
        tree.push_subtree(height, root);
        self.after_gap = true;
        Ok(())
    }
}
