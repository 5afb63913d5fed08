//! Server-sent events. They are taken apart and written anew, comments included, so that a client
//! can find no message in the stream that we didn't.

use std::collections::VecDeque;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    pub(super) comment: Option<Vec<u8>>,
    pub(super) kind: Option<Vec<u8>>,
    pub(super) id: Option<Vec<u8>>,
    pub(super) retry: Option<Vec<u8>>,
    pub(super) data: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Parser {
    line: Vec<u8>,
    after_return: bool,
    has_begun: bool,
    partial: Event,
    pub(super) ready: VecDeque<Event>,
}

impl Event {
    pub(super) fn of(message: Vec<u8>) -> Self {
        Self {
            data: Some(message),
            ..Self::default()
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut write_line = |name: &str, value: &[u8]| {
            out.extend(name.as_bytes());
            out.extend(value);
            out.push(b'\n');
        };
        let fields = [
            (":", &self.comment),
            ("event: ", &self.kind),
            ("id: ", &self.id),
            ("retry: ", &self.retry),
        ];
        for (name, value) in fields {
            if let Some(value) = value {
                write_line(name, value);
            }
        }
        if let Some(data) = &self.data {
            for line in data.split(|byte| b"\r\n".contains(byte)) {
                write_line("data: ", line);
            }
        }
        out.push(b'\n');
        out
    }
}

impl Parser {
    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if std::mem::take(&mut self.after_return) && *first == b'\n' {
                bytes = rest;
                continue;
            }
            let Some(end) = memchr::memchr2(b'\r', b'\n', bytes) else {
                return self.line.extend(bytes);
            };
            self.line.extend(&bytes[..end]);
            self.end_line();
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
    }

    /// How many bytes it holds of an event that has not ended.
    pub(super) fn held(&self) -> usize {
        self.line.len() + self.partial.data.as_ref().map_or(0, Vec::len)
    }

    fn end_line(&mut self) {
        let whole = std::mem::take(&mut self.line);
        let mut line = whole.as_slice();
        if !self.has_begun {
            self.has_begun = true;
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            self.end_event();
        } else {
            self.read_field(line);
        }
    }

    fn end_event(&mut self) {
        let event = std::mem::take(&mut self.partial);
        if event != Event::default() {
            self.ready.push_back(event);
        }
    }

    fn read_field(&mut self, line: &[u8]) {
        let (name, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let rest = rest.get(1..).unwrap_or_default();
        let value = Some(rest.strip_prefix(b" ").unwrap_or(rest).to_vec());
        match (name, &mut self.partial.data) {
            // At once, since it is there to keep the connection alive.
            (b"", _) => self.ready.push_back(Event {
                comment: Some(rest.to_vec()),
                ..Event::default()
            }),
            (b"event", _) => self.partial.kind = value,
            (b"id", _) => self.partial.id = value,
            (b"retry", _) => self.partial.retry = value,
            (b"data", Some(data)) => data.extend(b"\n".iter().chain(value.iter().flatten())),
            (b"data", data) => *data = value,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_means_the_same_however_it_is_cut_and_whatever_ends_its_lines() {
        let sent = "\u{feff}id:7\nretry: 5\ndata:\n\n: alive\nevent: message\nodd\ndata: {\"a\":\ndata:  \"é\"}\n\n\ndata: cut";
        let canonical = "id: 7\nretry: 5\ndata: \n\n: alive\n\nevent: message\ndata: {\"a\":\ndata:  \"é\"}\n\n";
        for stream in ["\n", "\r\n", "\r"].map(|end| sent.replace('\n', end)) {
            for size in 1..stream.len() {
                let mut parser = Parser::default();
                stream
                    .as_bytes()
                    .chunks(size)
                    .for_each(|chunk| parser.push(chunk));
                let written: Vec<u8> = parser.ready.iter().flat_map(Event::encode).collect();
                assert_eq!(
                    String::from_utf8(written).unwrap(),
                    canonical,
                    "{stream:?} by {size}"
                );
            }
        }
    }
}
