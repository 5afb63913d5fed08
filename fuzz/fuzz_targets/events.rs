//! A stream of server-sent events means the same however it is cut, and what is written of it
//! reads back as the same events.

#![no_main]

#[expect(dead_code, reason = "the proxy uses more of it")]
#[path = "../../crates/proxy/src/http/events.rs"]
mod events;

use events::{Event, Parser};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = parse(stream, usize::MAX);
    assert_eq!(parse(stream, 1), whole);
    assert_eq!(parse(stream, 7), whole);

    let written = Vec::from_iter(whole.iter().flat_map(Event::encode));
    assert_eq!(parse(&written, usize::MAX), whole);
});

fn parse(stream: &[u8], piece_bytes: usize) -> Vec<Event> {
    let mut parser = Parser::default();
    for piece in stream.chunks(piece_bytes) {
        parser.push(piece);
        assert!(parser.held() <= stream.len());
    }
    parser.ready.into()
}
