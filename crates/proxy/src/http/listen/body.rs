//! Reads requests' bodies, in memory that no number of clients can exhaust.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{StatusCode, body::Incoming};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::MAX_MESSAGE_BYTES;

/// The largest message, and room for the usual ones beside it.
const MAX_BYTES_IN_ALL: usize = MAX_MESSAGE_BYTES + (64 << 20);

/// A client that stalls must give back what it has taken.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// The status and the reason with which a body is refused.
type Refusal = (StatusCode, &'static str);

const CUT_SHORT: Refusal = (
    StatusCode::BAD_REQUEST,
    "refused a body that is cut short, or stalled for 30 s",
);
const TOO_LONG: Refusal = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "refused a body of over 256 MiB",
);
const NO_ROOM: Refusal = (
    StatusCode::SERVICE_UNAVAILABLE,
    "holds 320 MiB of requests already; try again",
);

/// One permit for each byte that the bodies in hand may take.
pub(super) struct Budget(Arc<Semaphore>);

/// Gives its permits back once the last copy of its bytes is dropped.
struct Body {
    bytes: Vec<u8>,
    permits: OwnedSemaphorePermit,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES_IN_ALL)))
    }

    pub(super) async fn read(&self, mut incoming: Incoming) -> Result<Bytes, Refusal> {
        let mut body = Body {
            bytes: Vec::new(),
            permits: self.take(0)?,
        };
        while let Some(frame) = timeout(SILENCE_LIMIT, incoming.frame())
            .await
            .map_err(|_| CUT_SHORT)?
        {
            let Ok(data) = frame.map_err(|_| CUT_SHORT)?.into_data() else {
                continue;
            };
            if body.bytes.len() + data.len() > MAX_MESSAGE_BYTES {
                return Err(TOO_LONG);
            }
            body.permits.merge(self.take(data.len())?);
            body.bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from_owner(body))
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let bytes = u32::try_from(bytes).map_err(|_| TOO_LONG)?;
        Arc::clone(&self.0)
            .try_acquire_many_owned(bytes)
            .map_err(|_| NO_ROOM)
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
