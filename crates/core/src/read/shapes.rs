//! The receipts of one session and tool differ only in a few digests and numbers. So a receipt whose
//! other bytes are those of one that passed all checks needn't be taken apart again.

use crate::{
    Fault, Value,
    cbor::{Cursor, UINT},
    chain::Scanned,
    entry::{Entry, SIGNATURE_BYTES, SIGNATURE_FIELD_BYTES, Stamp},
};

/// Each is tried in turn, so more would slow a log in which few receipts are alike.
const MAX_SHAPES: usize = 8;

#[derive(Default)]
pub(super) struct Shapes<'a>(Vec<Shape<'a>>);

struct Shape<'a> {
    model: Scanned<'a>,
    /// From the entry's kind to its end.
    pieces: Vec<(&'a [u8], Blank)>,
    /// How many bytes the kind takes.
    kind_bytes: usize,
}

/// What follows a run of fixed bytes. No check and no follower of the log may depend on its value.
#[derive(Clone, Copy)]
enum Blank {
    Number,
    Bytes(usize),
}

impl<'a> Shapes<'a> {
    /// Gives what [`Scanned::unhashed`] does.
    #[inline]
    pub(super) fn scan(&mut self, bytes: &'a [u8]) -> Result<Scanned<'a>, Fault> {
        let mut cursor = Cursor::new(bytes);
        let stamp = Stamp::read(&mut cursor)?;
        for shape in &self.0 {
            if let Some(scanned) = shape.fit(stamp, cursor.clone()) {
                return Ok(scanned);
            }
        }
        let scanned = Scanned::unhashed(bytes)?;
        if scanned.receipt.is_some() && self.0.len() < MAX_SHAPES {
            self.0.push(Shape::of(scanned, cursor.position()));
        }
        Ok(scanned)
    }
}

impl<'a> Shape<'a> {
    fn of(model: Scanned<'a>, kind_at: usize) -> Self {
        let Entry { bytes, body, .. } = model.entry;
        let start_of = |part: &[u8]| part.as_ptr().addr() - bytes.as_ptr().addr();
        let blanks = body.fields().filter_map(|(key, value)| match key {
            b"call" if value.uint().is_some() => Some((value.encoded(), Blank::Number)),
            b"request" | b"response" => Some((value.hash_bytes()?.as_slice(), Blank::Bytes(32))),
            _ => None,
        });
        let signature = &bytes[bytes.len() - SIGNATURE_BYTES..];
        let mut pieces = Vec::new();
        let mut fixed_at = kind_at;
        for (own, blank) in blanks.chain([(signature, Blank::Bytes(SIGNATURE_BYTES))]) {
            pieces.push((&bytes[fixed_at..start_of(own)], blank));
            fixed_at = start_of(own) + own.len();
        }
        Self {
            model,
            pieces,
            kind_bytes: start_of(body.encoded()) - kind_at,
        }
    }

    /// `cursor` stands after the entry's stamp.
    #[inline]
    fn fit(&self, stamp: Stamp<'a>, mut cursor: Cursor<'a>) -> Option<Scanned<'a>> {
        let body_at = cursor.position() + self.kind_bytes;
        for (fixed, blank) in &self.pieces {
            if cursor.take(fixed.len() as u64).ok()? != *fixed {
                return None;
            }
            match *blank {
                Blank::Number => _ = cursor.expect(UINT, "").ok()?,
                Blank::Bytes(count) => _ = cursor.take(count as u64).ok()?,
            }
        }
        let bytes = cursor.since(0);
        let body = Value::checked(&bytes[body_at..bytes.len() - SIGNATURE_FIELD_BYTES]);
        let mut scanned = self.model;
        scanned.entry = Entry::of(bytes, stamp, self.model.entry.kind, body);
        Some(scanned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Draft, Hash, SecretKey,
        body::{Call, CallResult, Outcome},
    };

    fn receipts(number: u64) -> Vec<Vec<u8>> {
        let key = SecretKey::from_seed("a", &[1; 32]).unwrap();
        let mut log = Draft::genesis(&key, "a", None, number).unwrap();
        let digest = Hash::of(&number.to_be_bytes());
        let mut ends = vec![log.bytes().len()];
        let call = Call {
            method: "tools/call".into(),
            request: digest,
            ..Call::default()
        };
        log.push(&call).unwrap();
        ends.push(log.bytes().len());
        let result = CallResult {
            call: number,
            response: Some(digest),
            outcome: Outcome::Ok,
            forwarded: None,
            task: None,
            session: None,
            asks: Vec::new(),
        };
        log.push(&result).unwrap();
        ends.push(log.bytes().len());
        let entry = |ends: &[usize]| log.bytes()[ends[0]..ends[1]].to_vec();
        ends.windows(2).map(entry).collect()
    }

    #[test]
    fn any_changed_or_cut_receipt_is_scanned_as_it_would_be_alone() {
        let mut fitted = 0;
        for (model, other) in receipts(1).iter().zip(receipts(70_000)) {
            let mut variants = Vec::from_iter((0..=other.len()).map(|end| other[..end].to_vec()));
            for (at, byte) in (0..other.len()).flat_map(|at| (0..=255).map(move |own| (at, own))) {
                variants.push([&other[..at], &[byte], &other[at + 1..]].concat());
            }
            for bytes in &variants {
                let mut shapes = Shapes::default();
                shapes.scan(model).unwrap();
                let scanned = shapes.scan(bytes);
                fitted += usize::from(scanned.is_ok() && shapes.0.len() == 1);
                let alone = Scanned::unhashed(bytes);
                let facts = |own: Scanned<'_>| {
                    let Entry { seq, time, .. } = own.entry;
                    let Entry { bytes, prev, .. } = own.entry;
                    let parts = [bytes, prev, own.entry.body.encoded()].map(<[u8]>::to_vec);
                    (
                        seq,
                        time,
                        parts,
                        format!("{} {:?}", own.entry.kind, own.receipt),
                    )
                };
                assert_eq!(scanned.map(facts), alone.map(facts));
            }
        }
        // Any `prev`, digest and signature fits.
        assert!(fitted > 2 * 128 * 256, "{fitted}");
    }
}
