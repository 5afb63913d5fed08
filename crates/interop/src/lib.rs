//! What the Python and Node bindings share, with JSON for options and results.
//! It is built together with them, and is no promise to anyone else.

mod callback;
mod options;
mod parse;
mod reading;
mod recorder;
mod requests;
mod wrapped;

pub use callback::Callback;
pub use reading::{Entries, verify};
pub use recorder::{Labelled, Recorder, Verdict, side};
pub use requests::carry_out;
pub use wrapped::wrapped;
