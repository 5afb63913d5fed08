/// What the end of a session does to processes that have left the server's process group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detached {
    Killed,
    Kept,
}
