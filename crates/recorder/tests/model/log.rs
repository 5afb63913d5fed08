//! A signed log in memory, whose clock ticks once at each write.

use mcp_receipt_core::{
    Draft, GrantUse, Hash, SecretKey, State,
    body::{Body, Definition},
    drift::Drift,
};
use mcp_receipt_recorder::{Journal, View};

pub(crate) struct Log {
    pub(crate) key: SecretKey,
    pub(crate) state: State,
    pub(crate) bytes: Vec<u8>,
    time: u64,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self::begin(None, |_| {})
    }

    /// A dishonest successor leaves out what its predecessor had accepted.
    pub(crate) fn successor(&mut self, is_honest: bool) -> Self {
        self.checkpoint();
        Self::begin(Some(self), |draft| {
            if is_honest {
                self.state.carry_over(draft).unwrap();
            }
        })
    }

    pub(crate) fn push(&mut self, body: &impl Body) -> u64 {
        self.write(|draft| draft.push(body).unwrap())
    }

    pub(crate) fn checkpoint(&mut self) {
        self.write(|draft| draft.checkpoint().unwrap());
    }

    fn begin(predecessor: Option<&Self>, fill: impl FnOnce(&mut Draft<'_>)) -> Self {
        let key = SecretKey::from_seed("model", &[1; 32]).unwrap();
        let time = predecessor.map_or(1, |log| log.time + 1);
        let follows = predecessor.and_then(|log| log.state.checkpoint());
        let mut draft = Draft::genesis(&key, &format!("model/{time}"), follows, time).unwrap();
        fill(&mut draft);
        let bytes = draft.bytes().to_vec();
        let mut state = State::default();
        draft.commit(&mut state);
        Self {
            key,
            state,
            bytes,
            time,
        }
    }

    fn write<T>(&mut self, fill: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        self.time += 1;
        let mut draft = Draft::after(&self.state, &self.key, self.time).unwrap();
        let filled = fill(&mut draft);
        self.bytes.extend(draft.bytes());
        draft.commit(&mut self.state);
        filled
    }
}

impl View for Log {
    fn commit_to(&self, _: &[u8], digest: &Hash) -> Hash {
        *digest
    }

    fn tag(&self, value: &Hash) -> Hash {
        *value
    }

    fn time(&self) -> u64 {
        self.time
    }

    fn drift(&self) -> &Drift {
        self.state.drift()
    }

    fn grants(&self) -> &GrantUse {
        self.state.grants()
    }
}

impl Journal for Log {
    fn append_either<A: Body, B: Body>(
        &mut self,
        body: impl FnOnce(&dyn View) -> Result<A, B>,
    ) -> Result<u64, String> {
        Ok(match body(self) {
            Ok(first) => self.push(&first),
            Err(second) => self.push(&second),
        })
    }

    fn define(&mut self, digest: &Hash, definition: &Definition) -> Result<(), String> {
        if !self.state.drift().defines(digest) {
            self.push(definition);
        }
        Ok(())
    }

    fn consult<T>(&mut self, question: impl FnOnce(&dyn View) -> T) -> Result<T, String> {
        Ok(question(self))
    }
}
