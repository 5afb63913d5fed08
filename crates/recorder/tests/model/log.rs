//! A signed log in memory, whose clock ticks once at each write.

use mcp_receipt_core::{Draft, SecretKey, State, body::Body};
use mcp_receipt_recorder::{Action, Entry, Packet, Recorder, View};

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

    pub(crate) fn view(&self) -> View<'_> {
        View {
            time: self.time,
            drift: self.state.drift(),
            grants: self.state.grants(),
            tag: &|value| *value,
        }
    }

    pub(crate) fn record(&mut self, recorder: &mut Recorder, packet: &Packet<'_>) -> Action {
        let mut turn = recorder.begin(packet);
        while let Some(message) = recorder.next(&mut turn) {
            let step = recorder.step(&message, &self.view());
            let seq = self.append(&step.entries);
            recorder.committed(&mut turn, step, seq);
        }
        turn.action()
    }

    /// Returns the `seq` of the last.
    pub(crate) fn append(&mut self, entries: &[Entry]) -> u64 {
        for entry in entries {
            self.write(|draft| entry.push_to(draft).unwrap());
        }
        self.state.entries() - 1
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
