//! The sessions that have not closed. Hosts kill most servers, so over the years these pile up. But
//! they are in few distinct states, which they share.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::seq_map::SeqMap;

/// A session is taken to have settled once so many later ones are open.
const UNSETTLED: usize = 16;
/// Among how many states a settled one looks for its like.
const COMMON_STATES: usize = 256;

/// Each with a `T`, by the `seq` of its entry.
#[derive(Clone, Debug)]
pub(crate) struct OpenSessions<T> {
    open: SeqMap<Open<T>>,
    /// The one that was met last comes first.
    common: VecDeque<Arc<T>>,
}

#[derive(Clone, Debug)]
struct Open<T> {
    /// The last entry that changed it.
    active_at: u64,
    state: Arc<T>,
}

/// A state, with the `seq` and `active_at` of each session that is in it.
type Group<T> = (T, Vec<(u64, u64)>);

impl<T> Default for OpenSessions<T> {
    fn default() -> Self {
        Self {
            open: SeqMap::new(),
            common: VecDeque::new(),
        }
    }
}

impl<T: Clone + PartialEq> OpenSessions<T> {
    pub(crate) fn open(&mut self, seq: u64, state: T) {
        let open = Open {
            active_at: seq,
            state: Arc::new(state),
        };
        self.open.insert(seq, open);
        if let Some(settled) = self.open.values_mut().nth_back(UNSETTLED) {
            share(&mut settled.state, &mut self.common);
        }
    }

    pub(crate) fn close(&mut self, seq: u64) {
        self.open.remove(seq);
    }

    #[inline]
    pub(crate) fn get(&self, seq: u64) -> Option<&T> {
        Some(&self.open.get(seq)?.state)
    }

    /// For the entry at `now` to change it.
    #[inline]
    pub(crate) fn get_mut(&mut self, seq: u64, now: u64) -> Option<&mut T> {
        let open = self.open.get_mut(seq)?;
        open.active_at = now;
        Some(Arc::make_mut(&mut open.state))
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(u64) -> bool) {
        self.open.retain(|seq, _| keeps(seq));
    }

    /// Keeps the `count` that were active last. Returns whether there were more.
    pub(crate) fn keep_latest(&mut self, count: usize) -> bool {
        let Some(excess) = self.open.len().checked_sub(count + 1) else {
            return false;
        };
        let mut times = Vec::from_iter(self.open.iter().map(|(_, open)| open.active_at));
        let (_, last_dropped, _) = times.select_nth_unstable(excess);
        self.open.retain(|_, open| open.active_at > *last_dropped);
        true
    }
}

fn share<T: PartialEq>(state: &mut Arc<T>, common: &mut VecDeque<Arc<T>>) {
    let like = common.iter().position(|own| own == state);
    if let Some(like) = like.and_then(|at| common.remove(at)) {
        *state = like;
    }
    common.truncate(COMMON_STATES - 1);
    common.push_front(Arc::clone(state));
}

impl<T: Serialize> Serialize for OpenSessions<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut groups: BTreeMap<*const T, Group<&T>> = BTreeMap::new();
        for (seq, Open { active_at, state }) in self.open.iter() {
            let (_, members) = groups
                .entry(Arc::as_ptr(state))
                .or_insert((state, Vec::new()));
            members.push((*seq, *active_at));
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|(_, members)| members[0]);
        groups.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OpenSessions<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut sessions = Self::default();
        for (state, members) in Vec::<Group<Arc<T>>>::deserialize(deserializer)? {
            for (seq, active_at) in members {
                let state = Arc::clone(&state);
                sessions.open.insert(seq, Open { active_at, state });
            }
            sessions.common.push_front(state);
        }
        Ok(sessions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(sessions: &OpenSessions<String>) -> Vec<u8> {
        crate::cbor::encode(sessions).unwrap()
    }

    #[test]
    fn sessions_that_share_a_state_change_alone_and_are_stored_once() {
        let mut sessions = OpenSessions::default();
        for seq in 0..1000 {
            sessions.open(seq, (seq % 3).to_string().repeat(1000));
        }
        assert!(encoded(&sessions).len() < 30_000);
        *sessions.get_mut(3, 2000).unwrap() = "woke".to_owned();

        assert!(sessions.keep_latest(2) && !sessions.keep_latest(2));
        let read: OpenSessions<String> = ciborium::from_reader(&encoded(&sessions)[..]).unwrap();
        let starts = [3, 998, 999].map(|seq| read.get(seq).map(|state| &state[..4]));
        assert_eq!(starts, [Some("woke"), None, Some("0000")]);
    }
}
