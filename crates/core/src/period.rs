use serde::Serialize;

/// A span of the times that entries claim, in microseconds since 1970. Both ends count, and the
/// default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Period {
    /// The first moment.
    pub since: Option<u64>,
    /// The last moment.
    pub until: Option<u64>,
}

impl Period {
    /// Whether `time` lies in it.
    pub fn contains(&self, time: u64) -> bool {
        (self.since.unwrap_or(0)..=self.until.unwrap_or(u64::MAX)).contains(&time)
    }

    /// Whether it has an end on either side.
    pub fn is_bounded(&self) -> bool {
        *self != Self::default()
    }
}
