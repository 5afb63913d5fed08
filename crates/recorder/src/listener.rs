//! Where MCP lets a host be told that a list changed, and in which words.

use std::collections::BTreeSet;

use mcp_receipt_json::Json;

use crate::{envelope::Id, mcp, reply, surface::List};

/// A subscription's id is kept for as long as it is open. One with a longer id is told nothing.
const MAX_ID_BYTES: usize = 1024;

/// What a `list_changed` notification is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    Tools,
    Prompts,
    /// Their templates too.
    Resources,
}

/// A host that has greeted the server, up to 2025-11-25; one of its subscriptions, from 2026-07-28.
#[derive(Debug)]
pub(crate) struct Listener {
    /// That of the request which made it.
    pub(crate) scope: u64,
    channel: Channel,
    topics: BTreeSet<Topic>,
    /// The topics that have changed, and of which it has not been told.
    owed: BTreeSet<Topic>,
}

#[derive(Debug)]
enum Channel {
    Unsolicited,
    /// Nothing may come on a subscription before the server's acknowledgment.
    Requested {
        id: Vec<u8>,
    },
    Acknowledged {
        id: Vec<u8>,
    },
}

impl Topic {
    const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// None for the instructions, which have no notification.
    pub(crate) fn of(list: &List) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|topic| topic.capability() == list.capability)
    }

    pub(crate) fn method(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    /// Those in the filter of a `subscriptions/listen`, or of its acknowledgment.
    pub(crate) fn in_filter(params: Json<'_>) -> BTreeSet<Self> {
        Self::flagged(params, |name| format!("/notifications/{name}ListChanged"))
    }

    /// Those that the result of `initialize` declares.
    fn declared(result: Json<'_>) -> BTreeSet<Self> {
        Self::flagged(result, |name| format!("/capabilities/{name}/listChanged"))
    }

    /// Those for which `json` has `true` at the `pointer` that is made from their capability.
    fn flagged(json: Json<'_>, pointer: fn(&str) -> String) -> BTreeSet<Self> {
        let is_flagged = |topic: &Self| {
            let flag = json.at(&pointer(topic.capability()));
            flag.is_some_and(Json::is_true)
        };
        Self::ALL.into_iter().filter(is_flagged).collect()
    }

    fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
        }
    }
}

impl Listener {
    /// The host whose `initialize` got this `result`.
    pub(crate) fn greeted(scope: u64, result: Json<'_>) -> Self {
        Self {
            scope,
            channel: Channel::Unsolicited,
            topics: Topic::declared(result),
            owed: BTreeSet::new(),
        }
    }

    /// The `subscriptions/listen` with this `id` and these `params`.
    pub(crate) fn subscribing(scope: u64, id: Id<'_>, params: Json<'_>) -> Option<Self> {
        if id.raw.len() > MAX_ID_BYTES || !reply::can_echo(id.raw) {
            return None;
        }
        let id = id.raw.to_vec();
        Some(Self {
            scope,
            channel: Channel::Requested { id },
            topics: Topic::in_filter(params),
            owed: BTreeSet::new(),
        })
    }

    /// The server has agreed to these topics, and the host expects no others.
    pub(crate) fn acknowledge(&mut self, honoured: &BTreeSet<Topic>) {
        if let Channel::Requested { id } = &mut self.channel {
            let id = std::mem::take(id);
            self.channel = Channel::Acknowledged { id };
            self.topics.retain(|topic| honoured.contains(topic));
        }
    }

    pub(crate) fn hears(&self, topic: Topic) -> bool {
        !matches!(self.channel, Channel::Requested { .. }) && self.topics.contains(&topic)
    }

    pub(crate) fn note_change(&mut self, topic: Topic) {
        if self.hears(topic) {
            self.owed.insert(topic);
        }
    }

    pub(crate) fn owed(&self) -> &BTreeSet<Topic> {
        &self.owed
    }

    pub(crate) fn note_told(&mut self) {
        self.owed.clear();
    }

    /// The notification that tells it of `topic`. It echoes a subscription's id byte for byte.
    pub(crate) fn notification(&self, topic: Topic) -> Vec<u8> {
        let head = format!(r#"{{"jsonrpc":"2.0","method":"{}""#, topic.method());
        match &self.channel {
            Channel::Unsolicited => [head.as_bytes(), b"}"].concat(),
            Channel::Requested { id } | Channel::Acknowledged { id } => {
                let key = format!(r#","params":{{"_meta":{{"{}":"#, mcp::META_SUBSCRIPTION);
                [head.as_bytes(), key.as_bytes(), id, b"}}}"].concat()
            }
        }
    }
}
